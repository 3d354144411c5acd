# Weights in the loss and in batch norm (WBN).
model:
  init_args:
    weighted_batch_norm: true
    blend: []  # the network alone
data:
  init_args:
    weighted_standardization: false
