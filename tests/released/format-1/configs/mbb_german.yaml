# The MBB paper's German: 500 training and 500 test rows of 24 features.
model:
  class_path: PrototypeClassifier
  init_args:
    loss: simplified
    estimator: {class_path: Oriented}
data:
  class_path: BundledTableDataModule
  init_args:
    name: german
    val_fraction: 0.0
    test_fraction: 0.5
    weighting: {class_path: Uniform}
trainer:
  max_epochs: -1  # the estimator's steps end the run
