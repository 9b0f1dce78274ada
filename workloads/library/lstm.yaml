name: lstm
description: A tagger with a stacked, bidirectional LSTM; small enough for two CPU cores
steps: 30
train:
  input: [32]
  batch: 16
  loss: cross_entropy
  layers:
    - {name: embed, embedding: {count: 1000, out: 64}}
    - {name: lstm, lstm: {hidden: 64, layers: 2, bidirectional: true}}
    - {name: norm, layer_norm: {}}
    - {name: dropout, dropout: {p: 0.1}}
    - {name: head, linear: {out: 20}}
