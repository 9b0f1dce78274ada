name: units
description: Every SM computes the same with each of its units in turn, and the SMs vote
duration: 10s
units: {}
