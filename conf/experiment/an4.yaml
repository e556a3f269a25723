# @package _global_
defaults:
  - override /data: an4

trainer:
  max_epochs: 60
