name: burn-in
description: The hottest loads in turn, with other precisions and data each time, for an hour
duration: 1h
own_gpus: true
fit: true
workloads:
  # Each device by itself. Memory comes again once it is hot.
  - {workload: memory, share: 2}
  - {workload: gemm, share: 6}
  - {workload: memory, name: memory-hot, share: 4}
  - {workload: units, share: 6}
  - {workload: gemm, name: gemm-fp16, share: 2, set: [gemm.precision=fp16, gemm.data=wide]}
  - {workload: gemm, name: gemm-fp8, share: 2, set: [gemm.precision=fp8]}
  - {workload: gemm, name: gemm-int8, set: [gemm.precision=int8, gemm.data=sparse]}
  - {workload: gemm, name: gemm-tf32, set: [gemm.precision=tf32, gemm.data=positive]}
  - {workload: gemm, name: gemm-fp32, set: [gemm.precision=fp32]}
  - {workload: gemm, name: gemm-fp64, backend: cuda, set: [gemm.precision=fp64, gemm.data=wide, gemm.size=4096]}
  - {workload: gemm, name: gemm-flat, backend: cuda, set: [gemm.m=24576, gemm.n=12288, gemm.k=512]}
  - {workload: gemm, name: gemm-pulse, share: 2, set: [gemm.pulse=20ms, gemm.products=3]}
  - {workload: gemm, name: gemm-slow-pulse, share: 2, set: [gemm.pulse=500ms]}
  - {workload: units, name: units-pulse, share: 2, set: [units.pulse=100ms]}
  # Each node.
  - {workload: copy, share: 2}
  - {workload: resnet50, share: 3, backend: cuda, set: [groups=node]}
  - {workload: resnet50, name: resnet50-tf32, share: 2, backend: cuda, set: [groups=node, train.precision=tf32]}
  - {workload: llama-fp8, share: 10, backend: cuda, set: [groups=node]}
  - {workload: moe, share: 8, backend: cuda, set: [groups=node]}
  - {workload: cnn, share: 7, backend: cpu, set: [groups=node]}
  # Each network port, pairs of hosts, and the whole.
  - workload: collective
    name: collective-rails
    backend: cuda
    set: [groups=rails, "collective={operations: [all_reduce, send_receive], factor: 1048576}"]
  - {workload: collective, name: collective-pairs, set: [groups=pairs, collective.precision=fp16]}
  - {workload: collective, share: 3}
  - {workload: collective, name: collective-bf16, backend: cuda, set: [collective.precision=bf16]}
  - workload: transformer
    name: transformer-causal
    share: 3
    backend: cuda
    set: [train.engine=cudnn, train.precision=fp16, train.layers.net.transformer.causal=true]
  - {workload: transformer, share: 2, backend: cuda, set: [train.engine=cudnn]}
  - {workload: llama, share: 18, backend: cuda}
  - workload: llama
    share: 12
    backend: cpu
    set: ["train.input=[32,32]", train.batch=2, "train.layers.net.llama={layers: 1, heads: 4, kv_heads: 2, feedforward: 48}"]
