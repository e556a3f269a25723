"""Prints a checkpoint's WER. The same as `python -m asr_app.evaluate`."""

from asr_app.evaluate import main

if __name__ == "__main__":
    main()
