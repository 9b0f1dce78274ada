name: collective
description: Six collectives from 4 KiB to 128 MiB, with exact sums and the speed of each link
duration: 10s
collective: {precision: fp32}
