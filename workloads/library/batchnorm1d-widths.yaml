name: batchnorm1d-widths
description: A deep fp64 network of odd widths; sweep one of them with guard pages to catch a stray read
steps: 12
train:
  input: [100]
  batch: 64
  precision: fp64
  layers:
    - {name: fc1, linear: {out: 80}}
    - mish
    - {name: ln1, layer_norm: {}}
    - {dropout: {p: 0.2}}
    - {name: fc2, linear: {out: 64}}
    - mish
    - {name: ln2, layer_norm: {}}
    - {dropout: {p: 0.2}}
    - {name: fc3, linear: {out: 51}}
    - mish
    - {name: ln3, layer_norm: {}}
    - {dropout: {p: 0.2}}
    - {name: fc4, linear: {out: 40}}
    - mish
    - {name: ln4, layer_norm: {}}
    - {dropout: {p: 0.2}}
    - {name: fc5, linear: {out: 32}}
    - mish
    - {name: ln5, layer_norm: {}}
    - {dropout: {p: 0.2}}
    - {name: fc6, linear: {out: 25}}
    - mish
    - {name: ln6, layer_norm: {}}
    - {dropout: {p: 0.2}}
    - {name: fc7, linear: {out: 20}}
    - mish
    - {name: ln7, layer_norm: {}}
    - {dropout: {p: 0.2}}
    - {name: fc8, linear: {out: 16}}
    - mish
    - {name: ln8, layer_norm: {}}
    - {dropout: {p: 0.2}}
    - {name: fc9, linear: {out: 2000}}
    - mish
    - {name: ln9, layer_norm: {}}
    - {dropout: {p: 0.2}}
    - {name: fc10, linear: {out: 935}}
    - mish
    - {name: bn10, batch_norm: {}}
    - {name: fc11, linear: {out: 437}}
    - mish
    - {name: bn11, batch_norm: {}}
    - {name: fc12, linear: {out: 204}}
    - mish
    - {name: bn12, batch_norm: {}}
    - {name: fc13, linear: {out: 95}}
    - mish
    - {name: bn13, batch_norm: {}}
    - {name: fc14, linear: {out: 44}}
    - mish
    - {name: bn14, batch_norm: {}}
    - {name: fc15, linear: {out: 21}}
    - mish
    - {name: bn15, batch_norm: {}}
    - {name: fc16, linear: {out: 10}}
    - mish
    - {name: bn16, batch_norm: {}}
    - {name: fc17, linear: {out: 5}}
    - mish
    - {name: bn17, batch_norm: {}}
    - {name: fc18, linear: {out: 2}}
    - mish
    - {name: bn18, batch_norm: {}}
    - {name: head, linear: {out: 1}}
