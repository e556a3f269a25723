corpus: null
root: null
train: null
valid: null
test: null
workers: null
