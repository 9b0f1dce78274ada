name: gemm
description: Matrix products at full power, 8,192 cubed in bf16, each computed three times
duration: 10s
gemm: {precision: bf16}
