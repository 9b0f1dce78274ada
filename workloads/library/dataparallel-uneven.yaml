name: dataparallel-uneven
description: A global batch of 7 before a batch norm over a pooled tensor; of 4 replicas the last has one value a channel
steps: 12
train:
  input: [16, 8, 8]
  global_batch: 7
  replication: data_parallel
  layers:
    - {name: conv, conv2d: {out: 32, kernel: 3, padding: 1}}
    - {name: pool, global_avg_pool: {}}
    - {name: bn, batch_norm: {}}
    - {name: flatten, flatten: {}}
    - {name: head, linear: {out: 10}}
