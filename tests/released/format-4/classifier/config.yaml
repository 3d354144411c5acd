seed_everything: 0
trainer:
  accelerator: cpu
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: false
  callbacks: null
  fast_dev_run: false
  max_epochs: 2
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: null
  enable_checkpointing: null
  enable_progress_bar: false
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: true
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: runs
  enable_autolog_hparams: true
  model_registry: null
model:
  class_path: lit_cs.tasks.Classifier
  init_args:
    costs:
      bad:
        good: amount
    other_costs: 100.0
    actions: null
    policy: null
    positive: null
    class_priors: null
    required_recall: null
    required_precision: null
    confidence: 0.9
    logit_adjustment: 0.0
    calibrator: null
    rule: null
    probability_metrics: null
    network:
      class_path: lit_cs.nn.TableEnsemble
      init_args:
        hidden_sizes:
        - 8
        members: 2
        frequencies: 12
        embedding_size: 2
        frequency_scale: 1.0
        clip: 4.0
        dropout: 0.0
        noise: 0.1
    loss: null
    weighted_batch_norm: true
    cosine_head: 0.0
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 0.02
        betas:
        - 0.9
        - 0.999
        eps: 1.0e-08
        weight_decay: 0.01
        amsgrad: false
        maximize: false
        foreach: null
        capturable: false
        differentiable: false
        fused: true
    scheduler:
      class_path: torch.optim.lr_scheduler.LinearLR
      init_args:
        start_factor: 0.2
        end_factor: 1.0
        total_iters: 16
        last_epoch: -1
    scheduler_interval: epoch
    averaging: 0.99
    compile: false
    blend:
    - class_path: lit_cs.learners.Boosting
      init_args:
        trees: 10
        rate: 0.3
        leaves: 15
        input_share: 0.4
    - linear
    monotone: null
    init_from: null
    rows_are_new: false
    train_only: null
    metrics: null
data:
  class_path: lit_cs.data.TableDataModule
  init_args:
    path: loans.csv
    target: status
    label_separator: null
    val_path: null
    test_path: null
    unlabeled_path: null
    weight_column: null
    id_column: id
    group_column: null
    time_column: null
    features: null
    exclude: null
    categorical: null
    numbers: null
    text: null
    known_later: null
    val_fraction: null
    test_fraction: 0.2
    numeric_target: null
    max_rows: 1000000
    separator: null
    encoding: utf-8
    skip_rows: 0
    header: null
    sheet: null
    decimal: null
    thousands: null
    missing_values: null
    date_format: null
    first_year: null
    ignore_case: null
    batch_size: 512
    weighting:
      class_path: lit_cs.weighting.InverseClassFrequency
      init_args:
        power: 1.0
        cap: null
    temper: 0.5
    weights_from_epoch: 0
    folds: 2
    standardize: true
    weighted_standardization: true
    min_std: 0.0
    standardize_per_channel: false
    channel_axis: null
    ranks: true
    sampler:
      class_path: lit_cs.data.Proportional
      init_args:
        min_steps: 6
        max_steps: 256
    augmentation: null
    num_workers: 0
    seed: null
checkpoints:
  monitor: val/loss
  mode: null
  patience: 4
  min_gain: 0.0003
  every_n_epochs: 1
report: false
intervals: false
by: null
peers: false
importance: false
upload_rows: false
