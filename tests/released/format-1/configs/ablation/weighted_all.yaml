# Weights in the loss, in batch norm and in the input standardization (WZS).
model:
  init_args:
    weighted_batch_norm: true
data:
  init_args:
    weighted_standardization: true
