# For about a hundred hours of speech. One feed-forward block of 2048 stands for a Conformer layer's two of 1024.
defaults:
  - small
  - _self_

features:
  normalization: global
encoder:
  subsampling: 4
  subsampling_channels: 128
  layers: 18
  width: 256
  heads: 4
  feedforward: 2048
  conv_kernel: 31
  dropout: 0.1
  left_chunks: 8
predictor:
  kind: stateless
  context: 2
  width: 256
joiner:
  width: 256
