# Train for rows that are spread differently from the labeled ones:
# add --data.path FILE --data.target COLUMN --data.unlabeled_path FILE.
# The target is a number. For classes, also add --model Classifier.
model:
  class_path: Regressor
  init_args:
    network: {class_path: lit_cs.nn.TableEnsemble, init_args: {clip: 4.0, noise: 0.02}}
    optimizer: {class_path: AdamW, init_args: {lr: 0.012, fused: true}}
    scheduler: {class_path: ExponentialLR, init_args: {gamma: 0.985}}
    averaging: 0.99
    blend: [boosting, linear]
data:
  class_path: TableDataModule
  init_args:
    weighting: {class_path: DensityRatio}
    sampler: {class_path: Proportional}
    folds: 5
    ranks: true
    batch_size: 256
trainer:
  max_epochs: 23
checkpoints:
  patience: 5
