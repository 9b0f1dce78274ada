# The switch of port 3 of the first 32 hosts.
like: h100-infiniband
faults: [{kind: slow_leaf, leaf: "0.3", speed: 0.5, everywhere: true}]
