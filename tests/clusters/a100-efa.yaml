# AWS p4de, after aws-ofi-nccl's topology/p4de-24xl-topo.xml. The guest sees no PCIe switches, nor
# that their links to the CPUs are a generation behind the GPUs'.
like: a100-infiniband
virtual: true
uplink_generation: 3
nics: {count: 4, network: efa, gigabits: 100}
other_nics: []
