like: h100-infiniband
faults: [{kind: nvlink_down, gpu: 3, link: 2}]
