"""A language of four beeps, which a tiny model learns in seconds, and whose word times are known."""

import json

import numpy as np
import soundfile

from tests.training.runs import run

PITCHES = {"do": 300, "re": 800, "mi": 1600, "fa": 3000}
SETTINGS = [
    "model=tiny",
    "model.features={mel_bins:20,normalization:global}",
    "model.encoder={subsampling_channels:4,layers:2,width:32,heads:2,feedforward:32,conv_kernel:5,chunk_frames:4}",
    "model.predictor.width=16",
    "model.joiner.width=32",
    "tokenizer.kind=word",
    "augmentation={speeds:[1],frequency_masks:0,time_masks_per_second:0}",
    "optimizer={lr:0.01,warmup_steps:30}",
    "batch.max_seconds=10",
    "precision=32-true",
    "trainer={accelerator:cpu,max_epochs:2}",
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


def train_on_tones(folder, *overrides):
    train = write_corpus(folder / "train.jsonl", [sentence(1 + seed % 6, seed) for seed in range(600)])
    run(folder / "run", f"data.train={train}", *SETTINGS, *overrides)
    return folder / "run"
