# Pass your images once through a pretrained backbone, and train a cross-fitted head on its features:
# add --data.root FOLDER, and --data.labels FILE unless classes are folders.
model:
  class_path: Classifier
  init_args:
    network: {class_path: lit_cs.nn.FrozenBackbone, init_args: {name: timm/resnet18.a1_in1k}}
    optimizer: {class_path: AdamW, init_args: {lr: 0.004, fused: true}}
    averaging: 0.99
data:
  class_path: ImageFolderDataModule
  init_args:
    weighting: {class_path: InverseClassFrequency}
    temper: 0.5
    sampler: {class_path: Proportional, init_args: {min_steps: 16, max_steps: 96}}
    folds: 5
    standardize: false  # the backbone scales its inputs, and the head its features
    batch_size: 128
trainer:
  max_epochs: 14
checkpoints:
  patience: 2
  min_gain: 0.003
  every_n_epochs: 5  # a checkpoint holds the backbone, and takes longer to write than an epoch takes
