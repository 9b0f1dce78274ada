# DGX H100: a port for each GPU on its own PCIe switch, and two more for storage, one of them uncabled.
hosts: 2
gpus: 8
gpu: {name: NVIDIA H100 80GB HBM3, architecture: "9.0", multiprocessors: 132, sm_mhz: 1980, loaded_mhz: 1440,
      memory_mhz: 2619, memory_bus_bits: 5120, memory_gib: 80, default_watts: 700, datacenter: true}
pcie_generation: 5
gpus_per_switch: 1
nvlink: {wiring: switches, links: 18, switches: 4, gbps: 25}
nics: {count: 8, network: infiniband, gigabits: 400}
other_nics: [{network: infiniband, gigabits: 200}, {network: infiniband, gigabits: 200, up: false}]
healthy:
  tflops: {bf16: 651, fp16: 626, tf32: 337, fp8: 1200, int8: 1100, fp32: 51, fp64: 53}
  memory_gbps: 2900
  all_reduce_gbps: 479
