defaults:
  - files
  - _self_

corpus: an4
