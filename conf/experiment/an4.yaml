# @package _global_
# Strong augmentation and weight decay, for 40 minutes of speech. Chosen on the validation set.
defaults:
  - override /data: an4
  - override /optimizer: muon

augmentation:
  join_probability: 0.5
  stretch: 0.15
  warp_bins: 6
  equalization: 0.3
  mix_probability: 0.6
  time_masks_per_second: 1.6
model:
  predictor:
    dropout: 0.2
optimizer:
  weight_decay: 0.3
  ema_decay: 0.999
trainer:
  max_epochs: 80
