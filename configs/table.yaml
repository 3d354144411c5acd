# Classify the rows of your own table: add --data.path FILE --data.target COLUMN.
model:
  class_path: Classifier
  init_args:
    # A tighter clip would squeeze the tails, where a sharp rule for rare cases often lies.
    network: {class_path: lit_cs.nn.TableEnsemble, init_args: {clip: 4.0, frequency_scale: 1.0}}
    optimizer: {class_path: AdamW, init_args: {lr: 0.02, fused: true}}
    # Slow at first, for a small table that is soon overfitted. A table that is still learning then needs the speed.
    scheduler: {class_path: LinearLR, init_args: {start_factor: 0.2, total_iters: 16}}
    averaging: 0.99
    blend: [boosting, linear]
data:
  class_path: TableDataModule
  init_args:
    weighting: {class_path: InverseClassFrequency}
    temper: 0.5  # full weights would show the few rare rows so often that the network learns them by heart
    sampler: {class_path: Proportional, init_args: {min_steps: 6}}
    folds: 5
    ranks: true
    batch_size: 512
trainer:
  max_epochs: 19
checkpoints:
  patience: 4  # the loss often stays level for some epochs, before the network finds an interaction
  min_gain: 0.0003
