# Weights in the loss, in batch norm and in the input standardization (WZS).
model:
  init_args:
    weighted_batch_norm: true
    blend: []  # the network alone
data:
  init_args:
    weighted_standardization: true
