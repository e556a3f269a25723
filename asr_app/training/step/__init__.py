"""One training step: the LightningModule, its objective, its guard and its data."""
