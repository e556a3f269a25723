# What `evaluate` and `transcribe` share.
checkpoint: ???
device: auto
out: null

# Null keeps what the checkpoint stores.
decoding:
  kind: null
  max_symbols_per_frame: null
  blank_penalty: null
  beam_size: null
  ctc_weight: null
  hotwords: null
  hotword_bonus: null
