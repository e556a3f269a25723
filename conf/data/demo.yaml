defaults:
  - files
  - _self_

corpus: demo
