# Train for rows that are spread differently from the labeled ones:
# add --data.path FILE --data.target COLUMN --data.unlabeled_path FILE.
# The target is a number. For classes, also add --model Classifier.
model:
  class_path: Regressor
  init_args:
    network: {class_path: lit_cs.nn.TableNet, init_args: {members: 4, clip: 4.0, dropout: 0.0}}
    optimizer: {class_path: AdamW, init_args: {lr: 0.006}}
    scheduler: {class_path: ExponentialLR, init_args: {gamma: 0.985}}
data:
  class_path: TableDataModule
  init_args:
    weighting: {class_path: DensityRatio}
    sampler: {class_path: Stratified}
    batch_size: 256
trainer:
  max_epochs: 200
checkpoints:
  patience: 24
