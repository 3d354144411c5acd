# The recipe's weights in the loss alone.
model:
  init_args:
    weighted_batch_norm: false
    blend: []  # the network alone
data:
  init_args:
    weighted_standardization: false
