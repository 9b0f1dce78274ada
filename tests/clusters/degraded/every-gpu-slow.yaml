like: h100-infiniband
faults: [{kind: slow_gpus, speed: 0.6, everywhere: true}]
