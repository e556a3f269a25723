# @package _global_
# For one GPU; on N GPUs, add trainer=ddp and divide accumulate_grad_batches by N. The schedule and CTC weight follow
# ESPnet's transducer recipe for this corpus. docs/data.md compares the two.
defaults:
  - override /data: librispeech_960
  - override /model: large

tokenizer:
  kind: unigram
  vocab_size: 1024
batch:
  max_seconds: 320
  max_cells: 1200000
augmentation:
  speeds: [0.9, 1.0, 1.1]
  frequency_masks: 2
  frequency_width: 30
  time_masks_per_second: 0.4
  time_width: 40
loss:
  ctc_weight: 0.3
  # Only for loss=pruned: the usual settings for word pieces.
  prune_range: 5
  simple_weight: 0.5
  warmup_steps: 2000
optimizer:
  lr: 0.0015
  warmup_steps: 25000
  weight_decay: 0.01
  ema_decay: 0.9995
trainer:
  max_epochs: 75
  accumulate_grad_batches: 8
