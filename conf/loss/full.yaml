defaults:
  - fused
  - _self_

kind: full
