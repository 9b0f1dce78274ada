name: resnet34
description: ResNet-34 in bf16, channels-last, 32 images a replica
steps: 30
train:
  input: [3, 224, 224]
  batch: 32
  precision: bf16
  layout: nhwc
  layers:
    - {name: net, resnet: {depth: 34, classes: 1000}}
