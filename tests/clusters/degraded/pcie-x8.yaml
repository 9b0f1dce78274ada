like: h100-infiniband
faults: [{kind: pcie, gpu: 3, width: 8}]
