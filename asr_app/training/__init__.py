"""Training, and the only user of Lightning. `run.train` is the way in."""
