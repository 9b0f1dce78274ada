name: mlp
description: Three linear layers; small enough for two CPU cores
steps: 30
train:
  input: [128]
  batch: 32
  layers:
    - {name: fc1, linear: {out: 256}}
    - {name: relu, relu: {}}
    - {name: fc2, linear: {out: 128}}
    - {name: tanh, tanh: {}}
    - {name: fc3, linear: {out: 10}}
