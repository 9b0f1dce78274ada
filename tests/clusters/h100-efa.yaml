# AWS p5: four adapters of 100 Gb/s beside each GPU.
like: h100-infiniband
nics: {count: 32, network: efa, gigabits: 100, pcie_generation: 4}
other_nics: []
