# Classify the rows of your own table with prototypes: add --data.path FILE --data.target COLUMN.
model:
  class_path: PrototypeClassifier
  init_args:
    loss: simplified
    relevance: true
    estimator: {class_path: Oriented, init_args: {prototypes: 32, steps: 30, step_size: 0.1}}
data:
  class_path: TableDataModule
  init_args:
    weighting: {class_path: InverseClassFrequency}
    folds: 5
trainer:
  max_epochs: -1  # the estimator's steps end the run
