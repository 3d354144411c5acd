# The recipe's weights in the loss alone.
model:
  init_args:
    weighted_batch_norm: false
data:
  init_args:
    weighted_standardization: false
