"""Corpora, audio, text and batches."""
