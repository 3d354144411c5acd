# The paper's split and MLP, cross-fitted: five networks, each calibrated on the images that it never saw.
model:
  class_path: Classifier
  init_args:
    network: {class_path: lit_cs.nn.MLP, init_args: {hidden_sizes: [300, 300], dropout: 0.3}}
    optimizer: {class_path: Adamax, init_args: {lr: 0.002}}
    averaging: 0.95
    weighted_batch_norm: false  # once scores are calibrated, plain batch norm does at least as well
data:
  class_path: VisionDataModule
  init_args:
    dataset: mnist
    imbalance: {class_path: ClassCounts, init_args: {counts: {3: 5, 4: 5, 7: 5, 9: 5000}}}
    weighting: {class_path: InverseClassFrequency}
    sampler: {class_path: Proportional}
    folds: 5
    weighted_standardization: false
    standardize_per_channel: true
    batch_size: 128
trainer:
  max_epochs: 14
checkpoints:
  patience: 5
