"""Recognition of audio as it arrives."""
