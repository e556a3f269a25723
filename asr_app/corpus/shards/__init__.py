"""Corpora whose audio is packed into parquet or tar files."""
