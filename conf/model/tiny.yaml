# For the demo and for tests.
defaults:
  - small
  - _self_

encoder:
  subsampling_channels: 16
  layers: 2
  width: 96
  heads: 4
  feedforward: 192
  conv_kernel: 15
  dropout: 0.0
predictor:
  context: 2
  width: 64
joiner:
  width: 96
