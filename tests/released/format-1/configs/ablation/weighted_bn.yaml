# Weights in the loss and in batch norm (WBN).
model:
  init_args:
    weighted_batch_norm: true
data:
  init_args:
    weighted_standardization: false
