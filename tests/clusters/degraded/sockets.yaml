like: h100-infiniband
faults: [{kind: variable, name: NCCL_IB_DISABLE, value: 1, everywhere: true}]
