"""Searches for the best transcript."""
