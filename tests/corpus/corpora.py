"""Small corpora on disk."""

import csv
import json
import zlib

import numpy as np
import soundfile
from hypothesis import settings

from asr_app.corpus.config import DataConfig
from asr_app.corpus.discovery.detection import read_corpus
from asr_app.corpus.splits import load_splits

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)

_FORMATS = {".sph": {"format": "NIST"}, ".opus": {"format": "OGG", "subtype": "OPUS"}}


def tone(seconds, rate=16000, hertz=440):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


def write_audio(path, seconds=1.0, rate=16000, samples=None, **options):
    """Noise that depends on the file's stem, unless `samples` are given."""
    if samples is None:
        samples = np.random.default_rng(zlib.crc32(path.stem.encode())).uniform(-0.3, 0.3, round(seconds * rate))
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, **_FORMATS.get(path.suffix, {}), **options)
    return path


def write_text(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def write_manifest(path, rows):
    return write_text(path, "".join(json.dumps(row) + "\n" for row in rows))


def good_rows(folder, count, prefix="good"):
    names = [write_audio(folder / f"{prefix}{number}.wav", 0.5).name for number in range(count)]
    return [{"audio_filepath": name, "text": f"word {number}"} for number, name in enumerate(names)]


def write_librispeech(root, name, speakers):
    for speaker in speakers:
        chapter, ids = root / name / str(speaker) / "7", [f"{speaker}-7-{number:04}" for number in range(2)]
        write_text(chapter / f"{speaker}-7.trans.txt", f"{ids[0]} IT'S A CAT\n{ids[1]} THE DOG RAN\n")
        for utterance in ids:
            write_audio(chapter / f"{utterance}.flac", 0.6)


def write_sphinx(root, name, count, suffix=".wav"):
    stems = [f"{name}/speaker{number // 10}/{name}-{number}" for number in range(count)]
    write_text(root / "etc" / f"{name}.fileids", "".join(f"{stem}\n" for stem in stems))
    lines = (f"<s> WORD {number} </s> ({name}-{number})\n" for number in range(count))
    write_text(root / "etc" / f"{name}.transcription", "".join(lines))
    for stem in stems:
        write_audio(root / "wav" / f"{stem}{suffix}", 0.1)


def read(path, split="train", **config):
    """The utterances and the problems of a path, with no audio opened."""
    corpus, problems = read_corpus([path], DataConfig(**config), split)
    return list(corpus), problems


def read_clean(path, split="train", **config):
    utterances, problems = read(path, split, **config)
    assert problems == []
    return utterances


def check(folder, rows, **config):
    """The training set that `rows` give, and the report's rows."""
    valid = write_manifest(folder / "valid.jsonl", good_rows(folder, 1, "valid"))
    settings = {"train": str(write_manifest(folder / "train.jsonl", rows)), "valid": str(valid), "max_bad_share": 1}
    splits = load_splits(DataConfig(**settings | config), folder / "run" / "problems.tsv")
    return splits.train, read_report(folder / "run" / "problems.tsv")


def read_report(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines(), delimiter="\t")) if path.exists() else []
