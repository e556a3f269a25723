defaults:
  - fused
  - _self_

kind: pruned
