"""Corpora that are listed in a file: JSON, tables and Lhotse cuts."""
