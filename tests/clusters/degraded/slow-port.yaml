# It reports its full rate.
like: h100-infiniband
faults: [{kind: slow_port, port: 3, speed: 0.5}]
