defaults:
  - adamw
  - _self_

kind: muon
lr: 0.003
warmup_steps: 300
