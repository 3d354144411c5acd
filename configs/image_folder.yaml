# Fine-tune a backbone on your own images: add --data.root FOLDER, and --data.labels FILE unless classes are folders.
model:
  class_path: Classifier
  init_args:
    network: {class_path: lit_cs.nn.Backbone, init_args: {name: resnet18, pretrained: true}}
    optimizer: {class_path: AdamW, init_args: {lr: 0.0003}}
data:
  class_path: ImageFolderDataModule
  init_args:
    weighting: {class_path: InverseClassFrequency}
    sampler: {class_path: Stratified}
    batch_size: 32
    num_workers: 2
    augmentation:
      - class_path: torchvision.transforms.v2.RandomHorizontalFlip
      - class_path: torchvision.transforms.v2.RandomAffine
        init_args: {degrees: 10, translate: [0.08, 0.08], scale: [0.9, 1.2], interpolation: 2}  # 2 is bilinear
trainer:
  max_epochs: 30
checkpoints:
  patience: 5
