# At half its power a GPU keeps about two thirds of its speed.
like: h100-infiniband
faults: [{kind: power_limit, share: 0.5, speed: 0.66}]
