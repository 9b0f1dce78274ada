name: lstm-first-use
description: A bidirectional LSTM as a process's first use of cuDNN; it passes where the libraries suit the GPU
steps: 12
train:
  input: [100, 256]
  batch: 32
  layers:
    - {name: lstm, lstm: {hidden: 512, bidirectional: true}}
