"""Transcripts as files: text, JSON, subtitles and CTM."""
