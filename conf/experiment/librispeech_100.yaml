# @package _global_
# For one GPU. The schedule, CTC weight and vocabulary follow ESPnet's transducer recipe for this corpus, whose 60
# epochs each hold three speeds of every utterance. docs/data.md compares the two.
defaults:
  - override /data: librispeech_100
  - override /model: medium

tokenizer:
  kind: unigram
  vocab_size: 500
batch:
  max_seconds: 500
  max_cells: 2000000
augmentation:
  speeds: [0.9, 1.0, 1.1]
  frequency_masks: 2
  frequency_width: 27
  time_masks_per_second: 0.4
  time_width: 60
loss:
  ctc_weight: 0.3
  # Only for loss=pruned: the usual settings for word pieces.
  prune_range: 5
  simple_weight: 0.5
  warmup_steps: 2000
optimizer:
  lr: 0.002
  warmup_steps: 15000
  weight_decay: 0.01
  ema_decay: 0.9995
trainer:
  max_epochs: 180
  accumulate_grad_batches: 4
