name: collective
description: Six collectives from 4 KiB up to 4 GiB, with exact sums and the speed of each link
duration: 10s
collective: {precision: fp32}
