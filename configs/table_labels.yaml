# Several labels for each row of your own table: add --data.path FILE, and --data.target '[fire, flood]' for a column
# of 0 and 1 each, or --data.target tags for one column that lists them.
model:
  class_path: MultiLabelClassifier
  init_args:
    network: {class_path: lit_cs.nn.TableEnsemble, init_args: {hidden_sizes: [256], dropout: 0.5, noise: 0.5}}
    optimizer: {class_path: AdamW, init_args: {lr: 0.004, fused: true}}
    averaging: 0.99
    blend: [boosting, linear]
data:
  class_path: TableDataModule
  init_args:
    weighting: {class_path: InverseClassFrequency}
    temper: 0.5
    sampler: {class_path: Proportional, init_args: {min_steps: 12}}
    folds: 5
    ranks: true
    batch_size: 256
trainer:
  max_epochs: 30
checkpoints:
  patience: 3
