"""The optimiser, and the copies of the weights that it keeps."""
