# The MBB paper's GMM300: 300 training rows from a two-dimensional Gaussian mixture.
model:
  class_path: PrototypeClassifier
  init_args:
    loss: simplified
    estimator: {class_path: Oriented}
data:
  class_path: GaussianMixtureDataModule
  init_args:
    train_size: 300
    test_size: 11700
    weighting: {class_path: Uniform}
trainer:
  max_epochs: -1  # the estimator's steps end the run
