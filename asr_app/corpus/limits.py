"""Bounds on the input, far above real use. docs/data.md states them."""

MAX_TRANSCRIPT_CHARACTERS = 20_000
MAX_DOCUMENT_CHARACTERS = 1_000_000_000  # Of a manifest that is one JSON value.
MAX_UTTERANCE_SECONDS = 600
MAX_TRAINING_SECONDS = 120  # The loss's cost grows with the square of an utterance's length.
MAX_RECORDING_SECONDS = 24 * 3600  # Of a file that segments are cut from.
MAX_RESPONSE_SECONDS = 20  # Of a room.
