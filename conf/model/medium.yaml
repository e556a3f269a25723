# For about a hundred hours of speech.
defaults:
  - small
  - _self_

features:
  normalization: global
encoder:
  subsampling_channels: 128
  layers: 16
  width: 256
  heads: 4
  feedforward: 2048
  conv_kernel: 31
  dropout: 0.1
predictor:
  width: 512
joiner:
  width: 512
