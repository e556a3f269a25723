# For about a thousand hours of speech.
defaults:
  - small
  - _self_

features:
  normalization: global
encoder:
  subsampling_channels: 256
  layers: 17
  width: 512
  heads: 8
  feedforward: 2048
  conv_kernel: 31
  dropout: 0.1
predictor:
  width: 512
joiner:
  width: 512
