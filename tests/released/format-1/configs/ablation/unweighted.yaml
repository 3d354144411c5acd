# Plain loss, plain batch norm, plain z-score.
model:
  init_args:
    weighted_batch_norm: false
data:
  init_args:
    weighted_standardization: false
    weighting: {class_path: Uniform}
