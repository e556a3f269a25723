"""The pass that finds bad rows before training or scoring."""
