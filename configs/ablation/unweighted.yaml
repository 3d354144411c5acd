# Plain loss, plain batch norm, plain z-score.
model:
  init_args:
    weighted_batch_norm: false
    blend: []  # the network alone
data:
  init_args:
    weighted_standardization: false
    weighting: {class_path: Uniform}
