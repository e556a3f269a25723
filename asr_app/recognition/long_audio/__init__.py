"""Cuts a recording into pieces that a model can hear."""
