name: prolog
description: A look at every part of a node before a job starts, in under 50 s
duration: 30s
own_gpus: true
fit: true
workloads:
  - {workload: memory, share: 2}
  - {workload: gemm, share: 2, set: [gemm.products=12]}
  - {workload: gemm, name: gemm-fp8, set: [gemm.precision=fp8, gemm.products=12]}
  - {workload: gemm, name: gemm-fp32, backend: cuda, set: [gemm.precision=fp32, gemm.size=4096]}
  - {workload: units, share: 2}
  - {workload: copy, share: 2}
  - {workload: collective, share: 2, set: [collective.factor=1024]}
  - {workload: resnet50, share: 3, backend: cuda, set: [train.precision=fp16, train.batch=64]}
  - {workload: cnn, share: 3, backend: cpu}
