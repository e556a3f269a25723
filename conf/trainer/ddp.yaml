defaults:
  - default
  - _self_

devices: auto
num_nodes: auto
