defaults:
  - auto
  - _self_

name: 16-mixed
