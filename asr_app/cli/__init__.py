"""From Hydra configs to plain objects, and how errors and progress are shown."""
