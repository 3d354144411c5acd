# Train on all of this machine's GPUs. data.batch_size is per device.
trainer:
  devices: auto
  strategy:
    class_path: DDPStrategy
    dict_kwargs:
      broadcast_buffers: false  # batch norm statistics are already the same on every device
