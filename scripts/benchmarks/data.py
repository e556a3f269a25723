"""Measures the data pipeline at LibriSpeech's scale, on files that it writes to a temporary folder. Linux only."""

import argparse
import io
import json
import multiprocessing
import os
import platform
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet
import soundfile
import torch
from torch.utils.data import DataLoader, Dataset

from asr_app.batching.config import BatchConfig
from asr_app.batching.dataset import BatchDataset, BatchRequest, unwrap
from asr_app.batching.plan import plan_batches
from asr_app.corpus.config import DataConfig
from asr_app.corpus.demo import demo_corpus
from asr_app.corpus.discovery.detection import read_corpus
from asr_app.corpus.splits import load_splits, load_test_set
from asr_app.corpus.utterances import Corpus
from asr_app.text.normalizer import TextNormalizer
from asr_app.text.tokenizer import Tokenizer, TokenizerConfig, build_tokenizer

RATE, FRAME_RATE = 16000, 25
BATCH = BatchConfig(500, 2_000_000)  # That of experiment=librispeech_100.
WORKERS = 2
SHARD_BATCHES, SHARD_ROUNDS = 4, 3
PARTS = ["padding", "manifests", "cached", "audio", "shards"]


@contextmanager
def timed() -> Iterator[list[float]]:
    """Afterwards, the list holds wall-clock and CPU seconds."""
    times = [time.perf_counter(), time.process_time()]
    yield times
    times[:] = time.perf_counter() - times[0], time.process_time() - times[1]


def megabytes(file: str, field: str) -> float:
    lines = Path("/proc/self", file).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def in_child(function: Callable[..., Any], *arguments: Any) -> Any:
    """A fresh process has its own peak of memory, and no freed memory to reuse."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def make_sentences() -> list[tuple[float, str]]:
    """Durations near LibriSpeech's, and 2.8 words a second, drawn by Zipf's law from 90,000."""
    random = np.random.default_rng(0)
    letters = random.choice(list("ETAOINSHRDLCUMWFGYPBVK"), (90_000, 12))
    words = np.array(["".join(row[: 2 + len(str(rank)) + rank % 2]) for rank, row in enumerate(letters)])
    durations = np.where(random.random(20_000) < 0.7, random.normal(14.5, 1.3, 20_000), random.uniform(2, 13, 20_000))
    ranks = (len(words) ** random.random((len(durations), 60))).astype(int) - 1
    return [(d, " ".join(words[r[: int(2.8 * d)]])) for d, r in zip(durations.round(3).tolist(), ranks, strict=True)]


def write_manifest(path: Path, rows: int, sentences: list[tuple[float, str]]) -> None:
    with path.open("w") as file:
        for row, (duration, text) in enumerate(islice(cycle(sentences), rows)):
            audio = f"train-other-500/{row // 120}/{row // 40}/{row // 120}-{row // 40}-{row % 40:04}.flac"
            file.write(f'{{"audio_filepath": "{audio}", "duration": {duration}, "text": "{text}"}}\n')


def plan(corpus: Corpus, model: bytes) -> list[np.ndarray]:
    tokens = BatchDataset(corpus, TextNormalizer(), Tokenizer(model), RATE).token_counts()
    return plan_batches(corpus.durations, tokens, BATCH, FRAME_RATE, (0, 0))


class PrivateMemory(Dataset[float]):
    """Each worker visits every utterance, and returns the memory that this has made its own."""

    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus

    def __getitem__(self, index: int) -> float:
        before = megabytes("smaps_rollup", "Private_Dirty")
        for _ in self.corpus:
            pass
        return megabytes("smaps_rollup", "Private_Dirty") - before


def read_and_plan(manifest: Path, model: bytes, workers: int) -> tuple[list[float], float, list[float]]:
    before = megabytes("status", "VmRSS")
    with timed() as times:
        corpus, _ = read_corpus([manifest], DataConfig())
        plan(corpus, model)
    peak = megabytes("status", "VmHWM") - before
    if not workers:
        return times, peak, []
    visit = PrivateMemory(corpus)
    loader = DataLoader(visit, None, sampler=range(workers), num_workers=workers, multiprocessing_context="fork")
    return times, peak, list(loader)


def manifests(folder: Path, rows: int, scale: int, sentences: list[tuple[float, str]], model: bytes) -> None:
    results = []
    for count, workers in ((rows, WORKERS), (rows * scale, 0))[: 1 + (scale > 1)]:
        write_manifest(folder / "big.jsonl", count, sentences)
        (wall, cpu), peak, private = in_child(read_and_plan, folder / "big.jsonl", model, workers)
        print(f"Read and plan {count:,} rows: {wall:.1f} s ({cpu:.1f} s of CPU), peak {peak:.0f} MB above the imports")
        if private:
            print(f"  each of {workers} loader workers copies at most {max(private):.1f} MB on visiting every row")
        results.append(np.array([wall, cpu, peak]))
    if scale > 1:
        wall, cpu, peak = results[1] / results[0]
        print(f"  {scale} times the rows cost {wall:.1f}x the time ({cpu:.1f}x the CPU) and {peak:.1f}x the memory")


def padding(frames: np.ndarray, tokens: np.ndarray, source: str) -> None:
    for seconds in (32, 320, 500):
        batches = plan_batches(frames / FRAME_RATE, tokens, BatchConfig(seconds, BATCH.max_cells), FRAME_RATE, (0, 0))
        share = 1 - frames.sum() / sum(len(batch) * frames[batch].max() for batch in batches)
        print(f"Padding on {source}, batches of {seconds} s: {share:.1%} of the frames")


def write_clips(folder: Path, source: Path | None, sentences: list[tuple[float, str]]) -> Path:
    """FLAC files of LibriSpeech's lengths, cut from the speech in `source` or in the demo corpus."""
    corpus = demo_corpus("train") if source is None else read_corpus([source], DataConfig())[0]
    speech = torch.cat([utterance.audio.read()[0] for utterance in islice(corpus, 200)]).numpy()
    with (folder / "clips.jsonl").open("w") as manifest:
        for clip, (duration, text) in enumerate(sentences):
            samples = speech.take(np.arange(round(duration * RATE)) + clip * RATE, mode="wrap")
            soundfile.write(folder / f"{clip}.flac", samples, RATE, subtype="PCM_16")
            print(json.dumps({"audio_filepath": f"{clip}.flac", "text": text}), file=manifest)
    return folder / "clips.jsonl"


def audio(manifest: Path, model: bytes) -> None:
    with timed() as times:
        corpus = load_test_set(DataConfig(test=str(manifest)))
    assert corpus is not None
    seconds = corpus.durations.sum()
    print(f"First check: {seconds / times[0]:,.0f} s of FLAC a second")
    dataset = BatchDataset(corpus, TextNormalizer(), Tokenizer(model), RATE)
    orders, before = [BatchRequest(batch) for batch in plan(corpus, model)] * 3, sum(os.times()[:4])
    with timed() as times:
        samples = sum(int(unwrap(b).waveform_lengths.sum()) for b in dataset.loader(orders, 1, torch.device("cpu")))
    seconds, cpu = samples / RATE, sum(os.times()[:4]) - before
    print(f"One loader worker: {seconds / times[0]:,.0f} s of FLAC a second ({seconds / cpu:,.0f} a CPU second)")


def start_up(manifest: Path, model: bytes) -> tuple[list[float], float]:
    before = megabytes("status", "VmRSS")
    with timed() as times:
        plan(load_splits(DataConfig(train=str(manifest)), manifest.with_suffix(".tsv")).train, model)
    return times, megabytes("status", "VmHWM") - before


def cached_check(folder: Path, rows: int, sentences: list[tuple[float, str]], model: bytes) -> None:
    """Every row has a file of its own. These are links to 8 s of noise at 1 kHz, so the first pass is short."""
    write_manifest(folder / "linked.jsonl", rows, [(8.0, text) for _, text in sentences])
    for row, line in enumerate((folder / "linked.jsonl").read_text().splitlines()):
        path = folder / json.loads(line)["audio_filepath"]
        if row % 40 == 0:
            path.parent.mkdir(parents=True)
            target = path
            soundfile.write(
                target, np.random.default_rng(row).normal(0, 0.1, 8000), 1000, format="AU", subtype="PCM_S8"
            )
        else:
            path.hardlink_to(target)
    in_child(start_up, folder / "linked.jsonl", model)
    (wall, cpu), peak = in_child(start_up, folder / "linked.jsonl", model)
    print(
        f"Read, check from the cache, hold out and plan {rows:,} rows: {wall:.1f} s ({cpu:.1f} s of CPU), {peak:.0f} MB"
    )


def write_shards(manifest: Path, times: int) -> dict[str, Path]:
    """Each holds the clips so many times. A row group has 100, as in the datasets library."""
    rows = [json.loads(line) for line in manifest.read_text().splitlines()]
    stem = manifest.with_name(f"x{times}")
    clips = [(manifest.with_name(row["audio_filepath"]).read_bytes(), row["text"]) for row in rows]
    with stem.with_suffix(".jsonl").open("w") as listing:
        for number, row in enumerate(rows * times):
            link = stem.with_name(f"x{times}-{number}.flac")
            link.hardlink_to(stem.with_name(row["audio_filepath"]))
            print(json.dumps(row | {"audio_filepath": link.name}), file=listing)
    table = pyarrow.Table.from_pylist([{"audio": {"bytes": data, "path": ""}, "text": text} for data, text in clips])
    with pyarrow.parquet.ParquetWriter(stem.with_suffix(".parquet"), table.schema) as writer:
        for _ in range(times):
            writer.write_table(table, row_group_size=100)
    with tarfile.open(stem.with_suffix(".tar"), "w") as tar:
        for number, (data, text) in enumerate(clips * times):
            for suffix, content in ((".flac", data), (".txt", text.encode())):
                info = tarfile.TarInfo(f"{number}{suffix}")
                info.size = len(content)
                tar.addfile(info, io.BytesIO(content))
    return {suffix: stem.with_suffix(f".{suffix}") for suffix in ("jsonl", "parquet", "tar")}


def load_shards(path: Path, model: bytes) -> tuple[float, float, float, float]:
    """Seconds of audio a CPU second in the first check and in loading, the peak MB, and a sum of the samples."""
    torch.set_num_threads(1)
    before = megabytes("status", "VmRSS")
    with timed() as checking:
        corpus = load_test_set(DataConfig(test=str(path)))
    assert corpus is not None
    dataset, speeds = BatchDataset(corpus, TextNormalizer(), Tokenizer(model), RATE), []
    requests = [BatchRequest(batch) for batch in plan(corpus, model)[:SHARD_BATCHES]]
    for _ in range(SHARD_ROUNDS):
        with timed() as loading:
            batches = (unwrap(dataset[request]) for request in requests)
            sums = [(int(batch.waveform_lengths.sum()), float(batch.waveforms.sum())) for batch in batches]
        samples, total = np.sum(sums, axis=0)
        speeds.append(samples / RATE / loading[1])
    return corpus.durations.sum() / checking[1], max(speeds), megabytes("status", "VmHWM") - before, total


def shards(manifest: Path, scale: int, model: bytes) -> None:
    """Loads the same clips from files, Parquet and tar, at two sizes."""
    for times in sorted({1, scale}):
        found = {kind: in_child(load_shards, path, model) for kind, path in write_shards(manifest, times).items()}
        for kind, (check, load, peak, total) in found.items():
            print(
                f"{times:>2}x {kind:<8} first check {check:,.0f} s/s; loading {load:,.0f} s/s "
                f"({load / found['jsonl'][1]:.0%}); peak {peak:.0f} MB; same batches: {total == found['jsonl'][3]}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rows", type=int, default=300_000)
    parser.add_argument("--scale", type=int, default=10, help="also read this many times the rows; 1 skips that")
    parser.add_argument("--cached-rows", type=int, default=100_000, help="files for the cached check")
    parser.add_argument("--clips", type=int, default=300, help="FLAC files for `audio` and `shards`")
    parser.add_argument("--shapes", type=Path, help="a CSV with a header, and each utterance's frames and tokens")
    parser.add_argument("--audio", type=Path, help="a 16 kHz corpus whose speech fills the FLAC files")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(
        f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, torch {torch.__version__}"
    )
    sentences = make_sentences()
    tokenizer = build_tokenizer(TokenizerConfig("bpe", 500, None), (text.lower() for _, text in sentences[:3000]))
    if options.shapes is None:
        shapes = np.array([(d * FRAME_RATE, len(tokenizer.encode(text.lower()))) for d, text in sentences[:3000]], int)
    else:
        shapes = np.loadtxt(options.shapes, dtype=int, delimiter=",", skiprows=1)
    if "padding" in options.parts:
        padding(shapes[:, 0], shapes[:, 1], options.shapes.name if options.shapes else "made-up sizes")
    with tempfile.TemporaryDirectory() as name:
        os.environ["XDG_CACHE_HOME"] = name
        clips = write_clips(Path(name), options.audio, sentences[: options.clips])
        if "manifests" in options.parts:
            manifests(Path(name), options.rows, options.scale, sentences, tokenizer.model)
        if "cached" in options.parts:
            cached_check(Path(name), options.cached_rows, sentences, tokenizer.model)
        if "audio" in options.parts:
            audio(clips, tokenizer.model)
        if "shards" in options.parts:
            shards(clips, options.scale, tokenizer.model)


if __name__ == "__main__":
    main()
