"""The bridge from tensors to the compiled kernels, and the only importer of the compiled module."""
