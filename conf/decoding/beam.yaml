kind: beam
