# ImageNet-LT (Liu et al. 2019): ResNet-50 from scratch for 90 epochs, with reweighting deferred to epoch 80.
# It has been run only on a small folder of this layout, and never in full.
#   data/imagenet/{train,val}/<wnid>/*.JPEG, and the three published lists in data/imagenet/
# The learning rate is for 512 images a step, as on four GPUs: add --trainer.devices 4.
model:
  class_path: Classifier
  init_args:
    network: {class_path: lit_cs.nn.Backbone, init_args: {name: resnet50}}
    optimizer: {class_path: SGD, init_args: {lr: 0.2, momentum: 0.9, weight_decay: 0.0005}}
    scheduler: {class_path: CosineAnnealingLR, init_args: {T_max: 90}}
    weighted_batch_norm: false
data:
  class_path: ImageFolderDataModule
  init_args:
    root: data/imagenet
    labels: data/imagenet/ImageNet_LT_train.txt
    val_path: data/imagenet/ImageNet_LT_val.txt
    test_path: data/imagenet/ImageNet_LT_test.txt
    resize_size: 256
    weighting: {class_path: EffectiveNumber, init_args: {beta: 0.9999}}
    weights_from_epoch: 80
    weighted_standardization: false
    batch_size: 128
    num_workers: 8
    augmentation:
      - {class_path: torchvision.transforms.v2.RandomResizedCrop, init_args: {size: 224}}
      - {class_path: torchvision.transforms.v2.RandomHorizontalFlip}
      - {class_path: torchvision.transforms.v2.ColorJitter, init_args: {brightness: 0.4, contrast: 0.4, saturation: 0.4}}
trainer:
  max_epochs: 90
checkpoints:
  monitor: val/argmax_balanced_accuracy
