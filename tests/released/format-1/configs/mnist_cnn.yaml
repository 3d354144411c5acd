# The best recipe for the paper's split, which has 15 rare images in all.
model:
  class_path: Classifier
  init_args:
    network: {class_path: lit_cs.nn.CNN}
    optimizer: {class_path: AdamW, init_args: {lr: 0.003}}
    scheduler: {class_path: CosineAnnealingLR, init_args: {T_max: 6}}
    logit_adjustment: 0.5
data:
  class_path: VisionDataModule
  init_args:
    dataset: mnist
    imbalance: {class_path: ClassCounts, init_args: {counts: {3: 5, 4: 5, 7: 5, 9: 5000}}}
    weighting: {class_path: InverseClassFrequency}
    standardize_per_channel: true
    batch_size: 64
    sampler: {class_path: Stratified, init_args: {min_per_batch: 8}}
    augmentation:
      - class_path: torchvision.transforms.v2.RandomAffine
        init_args: {degrees: 15, translate: [0.1, 0.1], scale: [0.85, 1.15], shear: 15, interpolation: 2}  # 2 is bilinear
trainer:
  max_epochs: 6
