kind: greedy
max_symbols_per_frame: 5
