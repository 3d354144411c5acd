# scikit-learn's 8x8 digits, with five classes made 20 times rarer than the others. Needs no download.
model:
  class_path: Classifier
  init_args:
    network: {class_path: lit_cs.nn.MLP, init_args: {hidden_sizes: [128, 128]}}
    optimizer: {class_path: AdamW, init_args: {lr: 0.002}}
data:
  class_path: VisionDataModule
  init_args:
    dataset: digits
    imbalance: {class_path: Step, init_args: {ratio: 20}}
    val_fraction: 0.2
    weighting: {class_path: InverseClassFrequency}
    min_std: 0.25
    batch_size: 64
trainer:
  max_epochs: 20
