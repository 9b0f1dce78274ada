like: h100-infiniband
faults: [{kind: slow_gpus, speed: 0.8, gpu: 3}]
