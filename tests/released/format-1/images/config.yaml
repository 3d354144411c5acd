seed_everything: 0
trainer:
  accelerator: auto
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
    costs: null
    required_recall: null
    required_precision: null
    logit_adjustment: 0.0
    network:
      class_path: lit_cs.nn.CNN
      init_args:
        channels:
        - 2
        dropout: 0.0
    weighted_batch_norm: true
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 0.0003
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
        fused: null
    scheduler: null
    scheduler_interval: epoch
    compile: false
data:
  class_path: lit_cs.data.ImageFolderDataModule
  init_args:
    root: images
    test_path: null
    image_size: 8
    val_fraction: 0.15
    test_fraction: 0.2
    batch_size: 32
    weighting:
      class_path: lit_cs.weighting.InverseClassFrequency
      init_args:
        power: 1.0
        cap: null
    weighted_standardization: true
    min_std: 0.0
    standardize_per_channel: false
    sampler:
      class_path: lit_cs.data.Stratified
      init_args:
        min_per_batch: 0
    augmentation:
    - class_path: torchvision.transforms.v2.RandomHorizontalFlip
      init_args:
        p: 0.5
    - class_path: torchvision.transforms.v2.RandomAffine
      init_args:
        degrees: 10
        translate:
        - 0.08
        - 0.08
        scale:
        - 0.9
        - 1.2
        shear: null
        interpolation: 2
        fill: 0
        center: null
    num_workers: 0
    seed: null
checkpoints:
  monitor: val/loss
  mode: min
  patience: 5
  every_n_epochs: 1
report: false
