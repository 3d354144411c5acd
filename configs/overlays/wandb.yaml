# Track the run in Weights & Biases. Without a login, it is tracked offline in the run folder.
trainer:
  logger:
    class_path: WandbLogger
    init_args:
      project: lit-cs
      log_model: false  # true uploads best.ckpt at the end, and all each new best
