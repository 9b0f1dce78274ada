name: dataparallel-aligned
description: The model of dataparallel-misaligned, declared in an order that works
steps: 12
train:
  input: [10, 256, 256]
  batch: 4
  precision: fp16
  layout: nhwc
  replication: data_parallel
  parameter_order: [net, head, link]
  layers:
    # Linear layers that act on each pixel are convolutions of kernel 1.
    - {name: head.0, conv2d: {out: 7, kernel: 1}}
    - {name: head.1, tanh: {}}
    - {name: head.2, conv2d: {out: 5, kernel: 1}}
    - {name: head.3, tanh: {}}
    - {name: link, conv2d: {out: 3, kernel: 1}}
    - {name: link.tanh, tanh: {}}
    - {name: net, resnet: {depth: 34, classes: 1000}}
