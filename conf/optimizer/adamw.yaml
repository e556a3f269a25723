kind: adamw
lr: 0.002
warmup_steps: 500
weight_decay: 0.05
beta1: 0.9
beta2: 0.98
ema_decay: 0.998
