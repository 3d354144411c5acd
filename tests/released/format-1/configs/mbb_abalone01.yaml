# The MBB paper's Abalone01: 1,365 training and 1,365 test rows of 7 features.
model:
  class_path: PrototypeClassifier
  init_args:
    loss: simplified
    estimator: {class_path: Oriented}
data:
  class_path: BundledTableDataModule
  init_args:
    name: abalone01
    val_fraction: 0.0
    test_fraction: 0.5
    weighting: {class_path: Uniform}
trainer:
  max_epochs: -1  # the estimator's steps end the run
