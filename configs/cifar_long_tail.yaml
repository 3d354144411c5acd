# The usual long-tail benchmark, for a GPU: ResNet-32 on CIFAR-10 at 100:1, with reweighting deferred to epoch 160.
# For CIFAR-100, add --data.dataset cifar100.
model:
  class_path: Classifier
  init_args:
    network: {class_path: lit_cs.nn.SmallResNet, init_args: {depth: 32}}
    optimizer: {class_path: SGD, init_args: {lr: 0.1, momentum: 0.9, weight_decay: 0.0002}}
    scheduler: {class_path: MultiStepLR, init_args: {milestones: [160, 180], gamma: 0.01}}
    weighted_batch_norm: false
data:
  class_path: VisionDataModule
  init_args:
    dataset: cifar10
    imbalance: {class_path: LongTail, init_args: {ratio: 100}}
    weighting: {class_path: EffectiveNumber, init_args: {beta: 0.9999}}
    weights_from_epoch: 160
    weighted_standardization: false
    standardize_per_channel: true
    batch_size: 128
    num_workers: 4
    augmentation:
      - {class_path: torchvision.transforms.v2.RandomCrop, init_args: {size: 32, padding: 4}}
      - {class_path: torchvision.transforms.v2.RandomHorizontalFlip}
trainer:
  max_epochs: 200
checkpoints:
  every_n_epochs: 10
