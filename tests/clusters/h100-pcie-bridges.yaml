# Eight PCIe cards under two switches. Six are bridged in pairs, by 12 of their 18 links.
hosts: 2
gpus: 8
gpu: {name: NVIDIA H100 PCIe, architecture: "9.0", multiprocessors: 114, sm_mhz: 1755, loaded_mhz: 1050,
      memory_mhz: 1593, memory_bus_bits: 5120, memory_gib: 80, default_watts: 350, datacenter: true}
pcie_generation: 5
gpus_per_switch: 4
nvlink: {wiring: bridges, bridged: 6, links: 12, connectors: 18, gbps: 25}
nics: {count: 2, network: infiniband, gigabits: 200}
healthy:
  tflops: {bf16: 415, fp16: 400, tf32: 205, fp8: 790, int8: 750, fp32: 34, fp64: 36}
  memory_gbps: 1800
