name: lstm-long
description: Two bidirectional LSTMs over 1,758 tokens; it passes on a healthy GPU
steps: 12
train:
  input: [1758]
  batch: 8
  loss: cross_entropy
  layers:
    - {name: embed, embedding: {count: 81, out: 128}}
    - {name: lstm1, lstm: {hidden: 128, bidirectional: true}}
    - {name: fc1, linear: {out: 128}}
    - {name: lstm2, lstm: {hidden: 128, bidirectional: true}}
    - {name: fc2, linear: {out: 81}}
