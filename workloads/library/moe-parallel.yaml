name: moe-parallel
description: Up to 32 Llama layers under FSDP, whose 64 experts each are dealt among 8 replicas
steps: 30
fit: true
train:
  input: [4096]
  batch: 4
  precision: bf16
  engine: fastest
  replication: fsdp
  expert_parallel: 8
  loss: cross_entropy
  layers:
    - {name: embed, embedding: {count: 128256, out: 2048}}
    - {name: net, llama: {layers: 32, heads: 16, kv_heads: 4, feedforward: 768, experts: 64, top: 8}}
    - {name: norm, rms_norm: {}}
    - {name: head, linear: {out: 128256, bias: false}}
