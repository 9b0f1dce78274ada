like: h100-infiniband
faults: [{kind: missing_gpu, gpu: 3}]
