defaults:
  - auto
  - _self_

name: 64-true
