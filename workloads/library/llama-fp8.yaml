name: llama-fp8
description: 4 layers of Llama-3-8B with fp8 products, 4 x 4,096 tokens a replica
steps: 30
train:
  input: [4096, 4096]
  batch: 4
  precision: fp8
  engine: fastest
  layers:
    - {name: net, llama: {layers: 4, heads: 32, kv_heads: 8, feedforward: 14336}}
