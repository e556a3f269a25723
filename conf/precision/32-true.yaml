defaults:
  - auto
  - _self_

name: 32-true
