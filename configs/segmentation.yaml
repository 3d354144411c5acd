# Give each pixel a class: add --data.root FOLDER, which holds the folders images and masks.
model:
  class_path: Segmenter
  init_args:
    network: {class_path: lit_cs.nn.UNet, init_args: {channels: [12, 24, 48, 64]}}
    loss: {class_path: DiceCrossEntropy}
    optimizer: {class_path: AdamW, init_args: {lr: 0.005, fused: true}}
    scheduler: {class_path: CosineAnnealingLR, init_args: {T_max: 14}}
    averaging: 0.99
data:
  class_path: SegmentationDataModule
  init_args:
    weighting: {class_path: InverseClassFrequency}
    temper: 0.5
    sampler: {class_path: Proportional, init_args: {min_steps: 150, max_steps: 150}}
    crop_size: 64
    batch_size: 8
    augmentation:
      - class_path: torchvision.transforms.v2.RandomHorizontalFlip
      - class_path: torchvision.transforms.v2.RandomVerticalFlip
trainer:
  max_epochs: 14
