# What GPUs can do, and the share of it that healthy machines reach. docs/speeds.md has the formulas.
# A run takes SMs, clocks, buses and links from the hardware; `shakedown expect` takes them from here.
#
# Sources
#   sheet    NVIDIA's data sheet of the model. Its peak rates, over SMs and clock, give `operations`
#   azure    https://github.com/Azure/azurehpc-health-checks, conf/: the floors of Azure's node checks
#   tests    https://github.com/NVIDIA/nccl-tests/issues (100, 290, 331) and NVIDIA/nccl/issues (495, 1264, 1272)
#   book     https://github.com/stas00/ml-engineering, compute/accelerator and network
#   forum    https://forums.developer.nvidia.com/t/about-gpu-peak-performance/264462
#   own      Shakedown on that model; docs/performance.md has the run
#   margin   No figure was found, so the share is an estimate and the floor is wide

shares:
  model_floor: 0.72                                    # Cards of one model differ by 10% and more
  gemm_at_measured_clock: {share: 0.88, floor: 0.65}   # own
  gemm_at_highest_clock: {share: 0.65, floor: 0.45}    # margin: a T4 holds 0.37 of its limit (forum)
  lowest_healthy_clock: 0.85                           # Of the highest, where power does not set it
  lowest_clock_at_full_power: 0.35                     # forum: a T4's base clock is 0.37 of its highest
  gemm_check_terms: 300                                # own: a check costs as much as so many terms of a sum
  small_gemm_floor: 0.6                                # own
  memory: {share: 0.85, floor: 0.65}                   # own
  # azure: 9 of 15.8, 21 of 31.5, 48 of 63. A virtual machine can hide a link of the generation before.
  host_copy: {share: 0.83, floor: 0.4}
  cpu_link_copy: {share: 0.75, floor: 0.4}             # margin
  model_stage_microseconds: 12                         # own
  tree: 0.45                                           # margin: of a ring's best, where rings are too long
  nvlink:
    all_reduce: {share: 0.8, floor: 0.7}               # azure: 110 of 150, 228 of 300
    send_receive: {share: 0.72, floor: 0.5}            # tests: 72 of 100
    copy: {share: 0.85, floor: 0.66}                   # azure: 235 of 300, 335 of 450; book: 396 of 450
    step_microseconds: 3
  pcie_switch:                                         # margin
    all_reduce: {share: 0.7, floor: 0.45}
    send_receive: {share: 0.7, floor: 0.4}
    copy: {share: 0.8, floor: 0.5}
    step_microseconds: 5
  through_cpu:                                         # margin: CPUs differ tenfold in this
    all_reduce: {share: 0.35, floor: 0.15}
    send_receive: {share: 0.35, floor: 0.15}
    copy: {share: 0.35, floor: 0.1}
    step_microseconds: 5
  infiniband:
    all_reduce: {share: 0.93, floor: 0.66}             # tests: 46 to 48 of 50
    send_receive: {share: 0.85, floor: 0.45}           # tests: 18 to 24 of 25
    step_microseconds: 2
  roce:
    all_reduce: {share: 0.9, floor: 0.66}              # tests: 75 of 100 is "a bit low"
    send_receive: {share: 0.85, floor: 0.45}
    step_microseconds: 3
  efa:                                                 # margin
    all_reduce: {share: 0.85, floor: 0.6}
    send_receive: {share: 0.7, floor: 0.35}
    step_microseconds: 8
  without_gpudirect:                                   # margin; azure: 78 of 100 on one port
    all_reduce: {share: 0.6, floor: 0.25}
    send_receive: {share: 0.5, floor: 0.25}
    step_microseconds: 5

# Dense, with fp32 sums. Where products of an architecture differ, these are the slowest one's.
architectures:
  - {name: "6.0", operations: {fp32: 128, fp64: 64}, nvlink_gbps: 20}
  - {name: "6.1", operations: {fp32: 256, fp64: 8}}
  - {name: "7.0", operations: {fp16: 1024, fp32: 128, fp64: 64}, nvlink_gbps: 25}
  - {name: "7.5", operations: {fp32: 128, fp64: 4}, nvlink_gbps: 25}    # Some have no tensor cores
  - name: "8.0"
    operations: {bf16: 2048, fp16: 2048, tf32: 1024, int8: 4096, fp32: 128, fp64: 128}
    nvlink_gbps: 25
  - name: "8.6"
    operations: {bf16: 512, fp16: 512, tf32: 256, int8: 1024, fp32: 256, fp64: 4}
    nvlink_gbps: 14
  - name: "8.9"
    operations: {bf16: 512, fp16: 512, tf32: 256, fp8: 1024, int8: 1024, fp32: 256, fp64: 4}
  - name: "9.0"
    operations: {bf16: 4096, fp16: 4096, tf32: 2048, fp8: 8192, int8: 8192, fp32: 256, fp64: 256}
    nvlink_gbps: 25
  - name: "10.0"
    operations: {bf16: 8192, fp16: 8192, tf32: 4096, fp8: 16384, int8: 16384, fp32: 256, fp64: 128}
    nvlink_gbps: 50
  - name: "10.3"
    operations: {bf16: 8192, fp16: 8192, tf32: 4096, fp8: 16384, fp32: 256}
    nvlink_gbps: 50
  - name: "12.0"
    operations: {bf16: 512, fp16: 512, tf32: 256, fp8: 1024, int8: 1024, fp32: 256, fp64: 4}

# `gemm_shares` are of the limit at the highest clock, held for seconds at the default power limit.
models:
  - &v100
    name: V100 SXM
    aliases: [V100]
    architecture: "7.0"
    multiprocessors: 80
    sm_mhz: 1530
    memory_mhz: 877
    memory_bus_bits: 4096
    pcie_generation: 3
    wiring: mesh
    nvlinks: 6
    board_gpus: 8
    gemm_shares: {fp16: 0.74}
    source: sheet; the share is an estimate
  - {<<: *v100, name: V100 PCIe, aliases: [], sm_mhz: 1380, wiring: none, nvlinks: 0, board_gpus: 0}

  - name: T4
    architecture: "7.5"
    multiprocessors: 40
    sm_mhz: 1590
    memory_mhz: 5001
    memory_bus_bits: 256
    pcie_generation: 3
    narrowest_pcie_width: 8
    operations: {fp16: 1024, int8: 2048}
    gemm_shares: {fp16: 0.36}
    memory_share: 0.72
    source: sheet; forum (24 TFLOP/s at 70 W); the memory's share is an estimate

  - &a100
    name: A100 SXM 80GB
    aliases: [A100, A100 SXM, A100 80GB]
    architecture: "8.0"
    multiprocessors: 108
    sm_mhz: 1410
    memory_mhz: 1593
    memory_bus_bits: 5120
    pcie_generation: 4
    wiring: switch
    nvlinks: 12
    board_gpus: 8
    gemm_shares: {bf16: 0.84, fp16: 0.82}
    all_reduce_share: 0.78
    source: sheet; book (271 TFLOP/s at best); azure; tests (232 GB/s)
  - {<<: *a100, name: A100 SXM 40GB, aliases: [A100 40GB], memory_mhz: 1215}
  - {<<: *a100, name: A800 SXM, aliases: [A800], nvlinks: 8}
  - &a100-pcie
    <<: *a100
    name: A100 PCIe 80GB
    aliases: [A100 PCIe]
    memory_mhz: 1512
    wiring: bridge
    board_gpus: 0
    gemm_shares: {bf16: 0.72, fp16: 0.7}
    source: sheet; book (253 TFLOP/s at best)
  - {<<: *a100-pcie, name: A100 PCIe 40GB, aliases: [], memory_mhz: 1215, gemm_shares: {bf16: 0.66, fp16: 0.64}}

  - &a10
    name: A10
    architecture: "8.6"
    multiprocessors: 72
    sm_mhz: 1695
    memory_mhz: 6251
    memory_bus_bits: 384
    pcie_generation: 4
    narrowest_pcie_width: 8
    operations: {bf16: 1024, fp16: 1024, tf32: 512, int8: 2048}
    source: sheet
  - {<<: *a10, name: A10G, multiprocessors: 80, sm_mhz: 1710, operations: {}}
  - &l40s
    name: L40S
    architecture: "8.9"
    multiprocessors: 142
    sm_mhz: 2520
    memory_mhz: 9001
    memory_bus_bits: 384
    pcie_generation: 4
    narrowest_pcie_width: 8
    operations: {bf16: 1024, fp16: 1024, tf32: 512, fp8: 2048, int8: 2048}
    source: sheet
  - {<<: *l40s, name: L4, multiprocessors: 58, sm_mhz: 2040, memory_mhz: 6251, memory_bus_bits: 192}
  - name: RTX 4090
    architecture: "8.9"
    multiprocessors: 128
    sm_mhz: 2520
    memory_mhz: 10501
    memory_bus_bits: 384
    pcie_generation: 4
    narrowest_pcie_width: 8
    consumer: true
    gemm_shares: {bf16: 0.93, fp16: 0.93}
    source: sheet; the share is an estimate

  - &h100
    name: H100 SXM
    aliases: [H100, H100 HBM3]
    architecture: "9.0"
    multiprocessors: 132
    sm_mhz: 1980
    memory_mhz: 2619
    memory_bus_bits: 5120
    pcie_generation: 5
    wiring: switch
    nvlinks: 18
    board_gpus: 8
    gemm_shares: {bf16: 0.62, fp16: 0.59, tf32: 0.65, fp8: 0.54, int8: 0.54, fp32: 0.75, fp64: 0.77}
    memory_share: 0.88
    all_reduce_share: 1.06      # The switches do the sums.
    source: sheet; own; azure; tests (476 GB/s)
  - {<<: *h100, name: H200 SXM, aliases: [H200], memory_mhz: 3201, memory_bus_bits: 6016, memory_share: 0.84}
  - name: H800 SXM
    aliases: [H800]
    architecture: "9.0"
    multiprocessors: 132
    sm_mhz: 1980
    memory_mhz: 2619
    memory_bus_bits: 5120
    pcie_generation: 5
    wiring: switch
    nvlinks: 8
    board_gpus: 8
    operations: {fp64: 4}
    gemm_shares: {bf16: 0.62, fp16: 0.59}
    all_reduce_share: 1.0
    source: sheet; the shares are the H100's
  - name: H20
    aliases: [H20 3e]
    architecture: "9.0"
    multiprocessors: 78
    sm_mhz: 1980
    memory_mhz: 2619
    memory_bus_bits: 6144
    pcie_generation: 5
    wiring: switch
    nvlinks: 18
    board_gpus: 8
    operations: {bf16: 1024, fp16: 1024, tf32: 512, fp8: 2048, int8: 2048, fp64: 4}
    source: sheet
  - &h100-pcie
    name: H100 PCIe
    architecture: "9.0"
    multiprocessors: 114
    sm_mhz: 1755
    memory_mhz: 1593
    memory_bus_bits: 5120
    pcie_generation: 5
    wiring: bridge
    nvlinks: 12
    gemm_shares: {bf16: 0.5, fp16: 0.48}
    source: sheet; the share is an estimate for 350 W
  - {<<: *h100-pcie, name: H800 PCIe, nvlinks: 8, operations: {fp64: 4}}
  - <<: *h100-pcie
    name: H100 NVL
    multiprocessors: 132
    sm_mhz: 1785
    memory_mhz: 2619
    memory_bus_bits: 6016
    gemm_shares: {}
    source: sheet; azure
  - name: GH200
    aliases: [GH200 144G HBM3e]
    architecture: "9.0"
    multiprocessors: 132
    sm_mhz: 1980
    memory_mhz: 2619
    memory_bus_bits: 6144
    cpu_link_gbps: 450
    source: sheet

  - &b200
    name: B200
    aliases: [B200 SXM]
    architecture: "10.0"
    multiprocessors: 148
    sm_mhz: 1965
    memory_mhz: 3996
    memory_bus_bits: 7680
    pcie_generation: 5
    wiring: switch
    nvlinks: 18
    board_gpus: 8
    gemm_shares: {bf16: 0.58, fp16: 0.55}
    all_reduce_share: 0.93
    source: sheet; book (1,745 TFLOP/s at best, of which the H100 holds 0.82); tests (838 GB/s)
  - <<: *b200
    name: GB200
    aliases: [GB200 NVL72]
    multiprocessors: 152
    sm_mhz: 2062
    memory_bus_bits: 7936
    pcie_generation: 0
    cpu_link_gbps: 225
    board_gpus: 4
    all_reduce_share: 0.98
    source: sheet; book (1,822 TFLOP/s at best); tests (883 GB/s)
