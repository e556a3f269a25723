"""A language of four beeps, whose word times are known, and two tiny models that have learnt it.

The models are stored, since training gives other weights on other processors. `python -m tests.tones` trains them anew.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import soundfile

from tests.training.runs import run

MODELS = Path(__file__).parent / "tone_models"
PITCHES = {"do": 300, "re": 800, "mi": 1600, "fa": 3000}
SETTINGS = [
    "model=tiny",
    "model.features={mel_bins:20,normalization:global}",
    "model.encoder={subsampling_channels:4,layers:2,width:32,heads:2,feedforward:32,conv_kernel:5,chunk_frames:4}",
    "model.predictor={width:16,context:4}",
    "model.joiner={width:32,activation:relu}",
    "loss.ctc_weight=1",
    "augmentation={speeds:[1],frequency_masks:0,time_masks_per_second:0}",
    "optimizer={kind:muon,lr:0.01,warmup_steps:30}",
    "batch.max_seconds=6",
    "precision=32-true",
    "trainer={accelerator:cpu,max_epochs:7}",
]


def speak(text, rate=16000, seed=0):
    """The samples, and the time at which each word starts. A word lasts 0.2 s."""
    random, parts, starts = np.random.default_rng(seed), [], []
    times = np.arange(rate // 5) / rate
    for word in [*text.split(), None]:
        parts.append(np.zeros(round(random.integers(15, 40) * rate / 100)))
        if word:
            starts.append(sum(map(len, parts)) / rate)
            parts.append(0.3 * np.hanning(len(times)) * np.sin(2 * np.pi * PITCHES[word] * times))
    samples = np.concatenate(parts)
    return (samples + random.normal(0, 0.002, len(samples))).astype(np.float32), starts


def written_in_time(words, starts):
    """A model may write a word at any time from the pause before it to the pause after it."""
    return all(-0.4 <= word.start - start <= 0.6 for word, start in zip(words, starts, strict=True))


def sentence(words, seed):
    return " ".join(np.random.default_rng(seed).choice(list(PITCHES), words))


def write_corpus(path, texts):
    rows = []
    for number, text in enumerate(texts):
        name = f"{path.stem}{number}.wav"
        soundfile.write(path.parent / name, speak(text, seed=number)[0], 16000)
        rows.append(json.dumps({"audio_filepath": name, "text": text, "speaker": f"s{number % 3}"}) + "\n")
    path.write_text("".join(rows))
    return path


def main():
    MODELS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        train = write_corpus(Path(scratch) / "train.jsonl", [sentence(seed % 9, seed) for seed in range(600)])
        streaming = ["model.streaming=true", "loss={fastemit_lambda:0.01,delay_penalty:0.003}"]
        for name, overrides in (("offline", []), ("streaming", streaming)):
            run(train.parent / name, f"data.train={train}", *SETTINGS, *overrides)
            shutil.copyfile(train.parent / name / "checkpoints" / "best.ckpt", MODELS / f"{name}.ckpt")


if __name__ == "__main__":
    main()
