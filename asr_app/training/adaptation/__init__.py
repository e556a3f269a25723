"""What a run from a pretrained model does differently."""
