# Train on all of this machine's GPUs. data.batch_size is per device.
trainer:
  devices: auto
  strategy: ddp
