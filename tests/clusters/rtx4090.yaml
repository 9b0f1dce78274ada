# Eight RTX 4090s with neither peer access nor ECC, and plain Ethernet.
hosts: 2
gpus: 8
gpu: {name: NVIDIA GeForce RTX 4090, architecture: "8.9", multiprocessors: 128, sm_mhz: 2520, loaded_mhz: 2640,
      memory_mhz: 10501, memory_bus_bits: 384, memory_gib: 24, default_watts: 450, datacenter: false}
pcie_generation: 4
healthy:
  tflops: {bf16: 162, fp16: 162, tf32: 82, fp8: 320, int8: 540, fp32: 52, fp64: 1.25}
  memory_gbps: 900
