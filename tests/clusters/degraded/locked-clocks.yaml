like: h100-infiniband
faults: [{kind: locked_clocks, speed: 0.6, everywhere: true}]
