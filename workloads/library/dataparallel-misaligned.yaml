name: dataparallel-misaligned
description: A 72-byte layer declared before ResNet-34; cuDNN faults on every replica but the first
steps: 12
train:
  input: [10, 256, 256]
  batch: 4
  precision: fp16
  layout: nhwc
  replication: data_parallel
  parameter_order: [link, net, head]
  layers:
    # Linear layers that act on each pixel are convolutions of kernel 1.
    - {name: head.0, conv2d: {out: 7, kernel: 1}}
    - {name: head.1, tanh: {}}
    - {name: head.2, conv2d: {out: 5, kernel: 1}}
    - {name: head.3, tanh: {}}
    - {name: link, conv2d: {out: 3, kernel: 1}}
    - {name: link.tanh, tanh: {}}
    - {name: net, resnet: {depth: 34, classes: 1000}}
