# Four T4s in x8 slots, held at their 70 W, and plain Ethernet.
hosts: 2
gpus: 4
gpu: {name: Tesla T4, architecture: "7.5", multiprocessors: 40, sm_mhz: 1590, loaded_mhz: 690,
      memory_mhz: 5001, memory_bus_bits: 256, memory_gib: 15, default_watts: 70, datacenter: true}
pcie_generation: 3
pcie_width: 8
reported_max_width: 16
healthy: {tflops: {fp16: 24, int8: 52, fp32: 3.9, fp64: 0.24}, memory_gbps: 235}
