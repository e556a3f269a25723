defaults:
  - files
  - _self_

corpus: librispeech_100
