# The same board with eight Ethernet ports of 400 Gb/s.
like: h100-infiniband
nics: {count: 8, network: roce, gigabits: 400}
other_nics: [{network: roce, gigabits: 100}]
