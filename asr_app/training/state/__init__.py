"""What a run stores, where it starts from, and how it resumes."""
