name: transformer
description: An encoder of 8 layers and width 2,048 in bf16, 8 x 2,048 tokens a replica
steps: 30
train:
  input: [2048, 2048]
  batch: 8
  precision: bf16
  engine: fastest
  layers:
    - {name: net, transformer: {layers: 8, heads: 16, feedforward: 8192}}
