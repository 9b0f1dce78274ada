# The same board with eight Ethernet ports of 100 Gb/s.
like: a100-infiniband
nics: {count: 8, network: roce, gigabits: 100}
other_nics: [{network: roce, gigabits: 25}]
