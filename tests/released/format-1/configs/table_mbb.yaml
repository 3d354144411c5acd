# Classify the rows of your own table with prototypes: add --data.path FILE --data.target COLUMN.
model:
  class_path: PrototypeClassifier
  init_args:
    loss: simplified
    estimator: {class_path: Oriented}
data:
  class_path: TableDataModule
  init_args:
    weighting: {class_path: InverseClassFrequency}
trainer:
  max_epochs: -1  # the estimator's steps end the run
