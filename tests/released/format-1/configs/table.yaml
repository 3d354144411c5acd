# Classify the rows of your own table: add --data.path FILE --data.target COLUMN.
model:
  class_path: Classifier
  init_args:
    network: {class_path: lit_cs.nn.TableNet}
    optimizer: {class_path: AdamW, init_args: {lr: 0.003}}
data:
  class_path: TableDataModule
  init_args:
    weighting: {class_path: InverseClassFrequency}
    sampler: {class_path: Stratified}
    batch_size: 256
trainer:
  max_epochs: 200
checkpoints:
  patience: 16
