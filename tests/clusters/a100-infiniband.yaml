# DGX A100: two GPUs and two ports on each PCIe switch, and a storage adapter with a port uncabled.
hosts: 2
gpus: 8
gpu: {name: NVIDIA A100-SXM4-80GB, architecture: "8.0", multiprocessors: 108, sm_mhz: 1410, loaded_mhz: 1305,
      memory_mhz: 1593, memory_bus_bits: 5120, memory_gib: 80, default_watts: 400, datacenter: true}
pcie_generation: 4
gpus_per_switch: 2
nvlink: {wiring: switches, links: 12, switches: 6, gbps: 25}
nics: {count: 8, network: infiniband, gigabits: 200}
other_nics: [{network: roce, gigabits: 100}, {network: roce, gigabits: 100, up: false}]
healthy:
  tflops: {bf16: 255, fp16: 250, tf32: 120, int8: 420, fp32: 18.5, fp64: 18}
  memory_gbps: 1740
  all_reduce_gbps: 232
