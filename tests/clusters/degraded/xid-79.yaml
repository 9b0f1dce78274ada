# The GPU has come back, but the host was not rebooted.
like: h100-infiniband
faults: [{kind: xid, gpu: 3, number: 79, text: GPU has fallen off the bus.}]
