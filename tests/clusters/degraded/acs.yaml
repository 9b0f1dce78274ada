like: h100-infiniband
faults: [{kind: acs, everywhere: true}]
