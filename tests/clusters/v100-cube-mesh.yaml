# DGX-1 with V100s: pairs have two NVLinks, one or none, and two GPUs share a switch and a port.
hosts: 2
gpus: 8
gpu: {name: Tesla V100-SXM2-32GB, architecture: "7.0", multiprocessors: 80, sm_mhz: 1530, loaded_mhz: 1380,
      memory_mhz: 877, memory_bus_bits: 4096, memory_gib: 32, default_watts: 300, datacenter: true}
pcie_generation: 3
gpus_per_switch: 2
nvlink: {wiring: cube_mesh, gbps: 25}
nics: {count: 4, network: infiniband, gigabits: 100}
healthy: {tflops: {fp16: 92, int8: 45, fp32: 14, fp64: 6.8}, memory_gbps: 790, all_reduce_gbps: 128}
