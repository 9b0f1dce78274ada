name: acceptance
description: Devices, then nodes, pairs and the whole cluster, in 10 minutes
duration: 10m
own_gpus: true
fit: true
workloads:
  # Each device by itself.
  - {workload: memory, share: 4}
  - {workload: gemm, share: 4}
  - {workload: units, share: 4}
  - {workload: gemm, name: gemm-fp8, set: [gemm.precision=fp8, gemm.data=wide, gemm.products=24]}
  - {workload: gemm, name: gemm-int8, set: [gemm.precision=int8, gemm.products=24]}
  - {workload: gemm, name: gemm-tf32, set: [gemm.precision=tf32, gemm.data=sparse, gemm.products=12]}
  - {workload: gemm, name: gemm-fp32, set: [gemm.precision=fp32, gemm.data=wide]}
  - workload: gemm
    name: gemm-fp16
    backend: cuda
    set: [gemm.precision=fp16, gemm.data=positive, gemm.m=16384, gemm.n=3000, gemm.k=2056]
  - {workload: gemm, name: gemm-fp64, backend: cuda, set: [gemm.precision=fp64, gemm.size=4096]}
  - {workload: gemm, name: gemm-pulse, share: 2, set: [gemm.pulse=250ms]}
  # Each node.
  - {workload: copy, share: 2}
  - {workload: collective, name: collective-node, share: 2, set: [groups=node]}
  - workload: collective
    name: collective-node-bf16
    share: 0.5
    backend: cuda
    set: [groups=node, "collective={precision: bf16, operations: [all_reduce, reduce_scatter], factor: 64}"]
  - {workload: resnet50, share: 2, backend: cuda, set: [groups=node]}
  - {workload: transformer, share: 2, backend: cuda, set: [groups=node, train.engine=cudnn]}
  - {workload: llama-fp8, share: 4, backend: cuda, set: [groups=node]}
  - {workload: moe, share: 4, backend: cuda, set: [groups=node]}
  - {workload: cnn, share: 4, backend: cpu, set: [groups=node]}
  - {workload: lstm, share: 0.5, set: [groups=node]}
  # Each network port, and then pairs of hosts.
  - workload: collective
    name: collective-rails
    share: 1.5
    backend: cuda
    set: [groups=rails, "collective={operations: [all_reduce, send_receive], factor: 1048576}"]
  - {workload: collective, name: collective-pairs, set: [groups=pairs, collective.precision=bf16]}
  - workload: resnet34
    share: 1.5
    backend: cuda
    set: [groups=pairs, train.precision=fp16, train.layout=nchw, train.batch=32]
  # The whole.
  - {workload: collective, share: 3}
  - workload: collective
    name: collective-bf16
    backend: cuda
    set: ["collective={precision: bf16, operations: [all_reduce, reduce_scatter], factor: 64}"]
  - {workload: llama, share: 4, backend: cuda}
  - {workload: llama-fsdp, share: 8, backend: cuda}
  - {workload: moe-parallel, share: 6, backend: cuda}
  - workload: moe-parallel
    share: 3
    backend: cpu
    set:
      - train.input=[16]
      - "train.layers.embed.embedding={count: 64, out: 32}"
      - "train.layers.net.llama={layers: 1, heads: 4, kv_heads: 2, feedforward: 16, experts: 8, top: 2}"
      - train.layers.head.linear.out=64
  - workload: llama
    share: 3
    backend: cpu
    set: ["train.input=[32,32]", train.batch=2, "train.layers.net.llama={layers: 1, heads: 4, kv_heads: 2, feedforward: 48}"]
