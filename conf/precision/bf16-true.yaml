defaults:
  - auto
  - _self_

name: bf16-true
