# Predict a number whose rare values matter: add --data.path FILE --data.target COLUMN.
model:
  class_path: Regressor
  init_args:
    network: {class_path: lit_cs.nn.TableNet, init_args: {members: 4, clip: 4.0, dropout: 0.1}}
    optimizer: {class_path: AdamW, init_args: {lr: 0.015}}
    scheduler: {class_path: ExponentialLR, init_args: {gamma: 0.985}}
    loss: huber
    huber_delta: 0.5
data:
  class_path: TableDataModule
  init_args:
    weighting: {class_path: InverseKDE}
    sampler: {class_path: Stratified}
    batch_size: 256
trainer:
  max_epochs: 200
checkpoints:
  patience: 24
