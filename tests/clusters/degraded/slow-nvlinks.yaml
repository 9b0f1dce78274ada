# All links of one host are up, and carry less than they should.
like: h100-infiniband
faults: [{kind: slow_nvlinks, speed: 0.65}]
