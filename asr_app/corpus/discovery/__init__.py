"""From a path to the corpora that it holds, and their sets."""
