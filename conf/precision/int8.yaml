defaults:
  - auto
  - _self_

name: int8  # For recognition on a CPU, and not for training.
