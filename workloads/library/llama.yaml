name: llama
description: 4 layers of Llama-3-8B in bf16, 4 x 4,096 tokens a replica
steps: 30
train:
  input: [4096, 4096]
  batch: 4
  precision: bf16
  engine: fastest
  layers:
    - {name: net, llama: {layers: 4, heads: 32, kv_heads: 8, feedforward: 14336}}
