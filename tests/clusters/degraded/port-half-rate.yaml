like: h100-infiniband
faults: [{kind: port_rate, port: 3, share: 0.5}]
