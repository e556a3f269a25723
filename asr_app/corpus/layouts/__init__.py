"""Corpora that are known by the layout of their folders."""
