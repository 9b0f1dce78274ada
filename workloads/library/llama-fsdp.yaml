name: llama-fsdp
description: Llama-3-8B in bf16 under FSDP, with as many of its 32 layers as fit
steps: 30
fit: true
train:
  input: [4096]
  batch: 4
  precision: bf16
  engine: fastest
  replication: fsdp
  loss: cross_entropy
  layers:
    - {name: embed, embedding: {count: 128256, out: 4096}}
    - {name: net, llama: {layers: 32, heads: 32, kv_heads: 8, feedforward: 14336}}
    - {name: norm, rms_norm: {}}
    - {name: head, linear: {out: 128256, bias: false}}
