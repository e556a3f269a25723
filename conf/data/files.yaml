corpus: null
root: null
train: null
valid: null
test: null
audio_root: null
encoding: null
columns:
  audio: null
  text: null
  id: null
  speaker: null
  offset: null
  duration: null
  end: null
max_bad_share: 0.1
max_bad_test_share: 0.0
workers: null
