# Two A100 hosts and two H100 hosts on one fabric.
hosts: 4
mix: [a100-infiniband, h100-infiniband]
