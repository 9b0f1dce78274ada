name: resnet50
description: ResNet-50 in bf16, channels-last, 256 images a replica
steps: 30
train:
  input: [3, 224, 224]
  batch: 256
  precision: bf16
  layout: nhwc
  layers:
    - {name: net, resnet: {depth: 50, classes: 1000}}
