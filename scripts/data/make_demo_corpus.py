"""Speaks the demo's words with espeak-ng, and writes them to asr_app/corpus/demo_voices.

Checkpoints of the demo are scored on these files, so regenerate them only to mend a fault.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import soundfile

from asr_app.audio.files import AudioFile, load_audio

FOLDER = Path(__file__).resolve().parents[2] / "asr_app" / "corpus" / "demo_voices"
RATE = 16000
WORDS = [
    "zero",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "yes",
    "no",
    "start",
    "stop",
    "left",
    "right",
    "open",
    "close",
    "window",
    "music",
    "kitchen",
    "morning",
    "yellow",
    "purple",
    "robot",
    "garden",
    "coffee",
    "number",
]
# Variant: split, pitch (0 to 99), words a minute.
VOICES = {
    "m1": ("train", 35, 165),
    "m2": ("train", 55, 190),
    "m4": ("train", 45, 175),
    "m5": ("train", 65, 200),
    "m7": ("train", 50, 160),
    "m8": ("train", 40, 185),
    "f1": ("train", 50, 170),
    "f3": ("train", 60, 195),
    "f5": ("train", 40, 180),
    "klatt": ("train", 50, 175),
    "Annie": ("train", 55, 165),
    "linda": ("train", 45, 200),
    "steph": ("train", 50, 185),
    "paul": ("train", 50, 170),
    "m6": ("valid", 50, 180),
    "f4": ("valid", 50, 175),
    "m3": ("test", 50, 185),
    "f2": ("test", 50, 170),
}


def speak(word: str, variant: str, pitch: int, speed: int) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "word.wav"
        options = ["-v", f"en-us+{variant}", "-p", str(pitch), "-s", str(speed), "-w", str(path)]
        subprocess.run(["espeak-ng", *options, word], check=True)
        samples = load_audio(AudioFile(path), RATE).numpy()
    samples = 0.7 * samples / np.abs(samples).max()
    loud = np.flatnonzero(np.abs(samples) > 0.005)
    return samples[loud[0] : loud[-1] + 1]


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    gap = np.zeros(RATE // 20, dtype=np.float32)  # Keeps the codec from smearing one word into the next.
    voices = {}
    for variant, (split, pitch, speed) in VOICES.items():
        parts: list[np.ndarray] = []
        spans = []
        for word in WORDS:
            start, clip = sum(map(len, parts)), speak(word, variant, pitch, speed)
            spans.append([start, start + len(clip)])
            parts += [clip, gap]
        soundfile.write(FOLDER / f"{variant.lower()}.opus", np.concatenate(parts), RATE, "OPUS", format="OGG")
        voices[variant.lower()] = {"split": split, "spans": spans}
    (FOLDER / "index.json").write_text(json.dumps({"words": WORDS, "voices": voices}) + "\n")


if __name__ == "__main__":
    main()
