name: quick
description: Every cuDNN layer, precision, layout and optimiser, and the main speeds, in under 30 s
workloads:
  - {workload: mlp}
  - {workload: cnn}
  - {workload: lstm, set: [steps=6]}
  - workload: cnn
    name: cnn-fp64
    set: [steps=6, train.precision=fp64, train.layout=nchw, train.optimizer=sgd]
  - {workload: cnn, name: cnn-fp16, set: [steps=6, train.precision=fp16]}
  - {workload: cnn, name: cnn-bf16, backend: cpu, set: [steps=6, train.precision=bf16]}
  - {workload: cnn, name: cnn-tf32, backend: cuda, set: [steps=6, train.precision=tf32, fit=true]}
  - {workload: resnet34, backend: cuda, set: [steps=12, fit=true]}
  - {workload: gemm, backend: cuda, set: [duration=1s, gemm.products=12, fit=true]}
  - {workload: copy, backend: cuda, set: [duration=0.3s]}
  - workload: collective
    backend: cuda
    set: [steps=6, "collective={operations: [all_reduce], factor: 1048576}"]
