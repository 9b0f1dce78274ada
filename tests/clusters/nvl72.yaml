# Two GB200 NVL72 racks: NVLink joins the 18 trays of a rack, and InfiniBand joins the racks.
hosts: 36
hosts_per_rack: 18
gpus: 4
gpu: {name: NVIDIA GB200, architecture: "10.0", multiprocessors: 152, sm_mhz: 2062, loaded_mhz: 1500,
      memory_mhz: 3996, memory_bus_bits: 7936, memory_gib: 184, default_watts: 1200, datacenter: true}
pcie_generation: 4
pcie_width: 1  # The data goes by NVLink-C2C.
nvlink: {wiring: switches, links: 18, gbps: 50}
nics: {count: 4, network: infiniband, gigabits: 400, pcie_generation: 5, hosts_per_leaf: 18}
healthy:
  tflops: {bf16: 1500, fp16: 1450, tf32: 740, fp8: 2900, int8: 2700, fp32: 66, fp64: 36}
  memory_gbps: 6900
  all_reduce_gbps: 883
  host_gbps: 190
