name: cnn
description: Convolutions, batch norms and pools, with a residual connection; small enough for two CPU cores
steps: 30
train:
  input: [3, 32, 32]
  batch: 8
  layout: nhwc
  layers:
    - {name: conv1, conv2d: {out: 16, kernel: 3, padding: 1}}
    - {name: bn1, batch_norm: {}}
    - {name: relu1, relu: {}}
    - {name: pool1, max_pool: {kernel: 2}}
    - {name: conv2, conv2d: {out: 16, kernel: 3, padding: 1, bias: false}}
    - {name: bn2, batch_norm: {}}
    - {name: add, add: {}, from: [bn2, pool1]}
    - {name: relu2, relu: {}}
    - {name: pool2, avg_pool: {kernel: 2}}
    - {name: conv3, conv2d: {out: 32, kernel: 3, stride: 2, padding: 1}}
    - {name: tanh, tanh: {}}
    - {name: pool3, global_avg_pool: {}}
    - {name: flatten, flatten: {}}
    - {name: head, linear: {out: 10}}
