# Only what leaves that switch is slow.
like: h100-infiniband
faults: [{kind: slow_leaf, leaf: "0.3", uplink: 0.5, everywhere: true}]
