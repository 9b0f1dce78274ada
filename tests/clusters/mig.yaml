# Two A100s, each cut into two slices. MIG turns their NVLinks off.
like: a100-infiniband
hosts: 1
gpus: 2
slices: 2
slice: {profile: 3g.40gb, multiprocessors: 42, memory_share: 0.5}
nvlink: {connectors: 12}
nics: {count: 2, network: infiniband, gigabits: 200}
