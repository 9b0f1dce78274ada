name: memory
description: Address tests and moving patterns over 95% of the free memory
duration: 10s
memory: {}
