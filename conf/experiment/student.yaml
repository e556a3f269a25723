# @package _global_
# A small model for both files and streams, from up to a few hours of speech. Chosen on AN4's validation set.
defaults:
  - an4
  - override /data: files

model:
  streaming: dynamic
  encoder:
    layers: 6
    left_chunks: 4
optimizer:
  schedule: cosine
  lr: 0.002
trainer:
  max_epochs: 100
