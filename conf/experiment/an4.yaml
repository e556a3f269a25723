# @package _global_
defaults:
  - override /data: an4

tokenizer:
  kind: word
