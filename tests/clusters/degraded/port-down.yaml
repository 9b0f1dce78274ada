like: h100-infiniband
faults: [{kind: port_down, port: 3}]
