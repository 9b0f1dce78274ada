name: moe
description: 4 Llama layers with 64 experts each in bf16, 4 x 4,096 tokens a replica
steps: 30
train:
  input: [4096, 2048]
  batch: 4
  precision: bf16
  engine: fastest
  layers:
    - {name: net, llama: {layers: 4, heads: 16, kv_heads: 4, feedforward: 768, experts: 64, top: 8}}
