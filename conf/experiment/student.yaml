# @package _global_
# A small model for both files and streams, from up to a few hours of speech. Chosen on AN4's validation set.
defaults:
  - an4
  - override /data: files

model:
  streaming: dynamic
  encoder:
    left_chunks: 4
trainer:
  max_epochs: 120
