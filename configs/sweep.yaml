# A Weights & Biases sweep: `wandb sweep configs/sweep.yaml`, then `wandb agent ID`.
project: lit-cs  # as in overlays/wandb.yaml
program: train.py
method: bayes
run_cap: 30
# best/ is the kept epoch's validation, logged once. The loss would not do: its meaning changes with the weighting.
metric: {name: best/balanced_accuracy, goal: maximize}
parameters:
  model.optimizer.lr: {distribution: log_uniform_values, min: 0.0003, max: 0.01}
  model.weighted_batch_norm: {values: [true, false]}
  data.weighting.power: {min: 0.5, max: 1.0}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - fit
  - --config=configs/digits.yaml
  - --config=configs/overlays/wandb.yaml
  - ${args}
