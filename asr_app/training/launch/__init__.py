"""The Trainer, its ranks, its signals and its loggers."""
