name: dataparallel-batchnorm
description: A 780-byte layer declared before a batch norm over a pooled tensor; cuDNN faults on every replica but the first
steps: 12
train:
  input: [64, 8, 8]
  batch: 8
  layout: nhwc
  replication: data_parallel
  layers:
    - {name: mix, conv2d: {out: 3, kernel: 1}}
    - {name: pool, global_avg_pool: {}}
    - {name: up, conv2d: {out: 32, kernel: 1}}
    - {name: bn, batch_norm: {}}
    - {name: relu, relu: {}}
    - {name: flatten, flatten: {}}
    - {name: head, linear: {out: 10}}
