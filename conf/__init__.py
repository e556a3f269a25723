"""Hydra configs, installed as `asr_app.conf`."""
