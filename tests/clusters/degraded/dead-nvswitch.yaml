like: h100-infiniband
faults: [{kind: dead_nvswitch, switch: 1}]
