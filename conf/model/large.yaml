# For about a thousand hours of speech. One feed-forward block of 4096 stands for a Conformer layer's two of 2048.
defaults:
  - small
  - _self_

features:
  normalization: global
encoder:
  subsampling: 4
  subsampling_channels: 256
  layers: 12
  width: 512
  heads: 8
  feedforward: 4096
  conv_kernel: 31
  dropout: 0.1
  left_chunks: 8
predictor:
  kind: stateless
  context: 2
  width: 512
joiner:
  width: 640
