"""Training data from audio that nobody transcribed."""
