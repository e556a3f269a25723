kind: greedy
