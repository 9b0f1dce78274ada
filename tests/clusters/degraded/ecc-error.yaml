like: h100-infiniband
faults: [{kind: uncorrectable_error, gpu: 3}]
