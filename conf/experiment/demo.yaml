# @package _global_
defaults:
  - override /data: demo
  - override /model: tiny

tokenizer:
  kind: word
batch:
  max_seconds: 24
optimizer:
  lr: 0.004
  warmup_steps: 150
trainer:
  max_epochs: 9
