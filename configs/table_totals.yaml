# Predict the mean of a number that is often 0 and has a long tail, so that the predictions add up to the total:
# add --data.path FILE --data.target COLUMN.
model:
  class_path: TotalsRegressor
  init_args:
    network: {class_path: lit_cs.nn.TableEnsemble}
    optimizer: {class_path: AdamW, init_args: {lr: 0.012, fused: true}}
    scheduler: {class_path: LinearLR, init_args: {start_factor: 0.2, total_iters: 16}}
    averaging: 0.99
    blend: [boosting, linear]
data:
  class_path: TableDataModule
  init_args:
    sampler: {class_path: Proportional, init_args: {min_steps: 6}}
    folds: 5
    ranks: true
    batch_size: 512
trainer:
  max_epochs: 19
checkpoints:
  patience: 3
