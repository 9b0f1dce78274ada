like: h100-infiniband
faults: [{kind: no_gpudirect}]
