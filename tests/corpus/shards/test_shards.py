"""Parquet and tar shards, against the same recordings as files."""

import shutil
import tarfile

import numpy as np
import pytest
import torch

from asr_app.batching.dataset import BatchRequest
from asr_app.corpus.check.problems import ProblemKind
from asr_app.corpus.config import DataConfig
from asr_app.corpus.splits import check_sets, load_test_set
from asr_app.errors import UserError
from asr_app.progress import quietly
from tests.corpus.corpora import read, read_clean, write_audio, write_manifest, write_text
from tests.corpus.shard_files import write_parquet, write_tar, write_webdataset
from tests.factories import micro_checkpoint

pyarrow = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Each file with its text. One packs well, and one is there twice."""
    folder = tmp_path_factory.mktemp("files")
    paths = [write_audio(folder / f"{n}{suffix}", 0.3 + n) for n, suffix in enumerate([".wav", ".flac", ".mp3"] * 2)]
    paths.append(write_audio(folder / "6.wav", samples=np.tile(np.arange(50) / 100, 1500)))
    (folder / "7.flac").write_bytes(paths[1].read_bytes())
    return [(path, "ab " * (n + 1)) for n, path in enumerate([*paths, folder / "7.flac"])]


def batch_of(path):
    checkpoint, corpus = micro_checkpoint(), load_test_set(DataConfig(test=str(path)))
    dataset = checkpoint.dataset(corpus, checkpoint.build_model(torch.float32))
    batch = dataset[BatchRequest(np.arange(len(corpus))[::-1])]
    return corpus.durations.tolist(), batch.texts, batch.waveforms.numpy().tobytes()


@pytest.fixture(scope="module")
def expected(files):
    rows = [{"audio_filepath": str(file), "text": text} for file, text in files]
    return batch_of(write_manifest(files[0][0].with_name("m.jsonl"), rows))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "none", "row_group_size": 3},
        {"compression": "zstd", "use_dictionary": False, "data_page_version": "2.0"},
    ],
    ids=str,
)
def test_parquet_gives_the_batches_of_its_files(tmp_path, files, expected, options):
    assert batch_of(write_parquet(tmp_path / "a.parquet", files, **options)) == expected


def test_parquet_is_unpacked_once_and_again_if_the_cache_is_deleted(tmp_path, files, cache_home, log, monkeypatch):
    first, second = read_clean(write_parquet(tmp_path / "a.parquet", files[:2]))
    samples = second.audio.read()[0]
    assert log.text.count("Unpacking") == 1
    shutil.rmtree(cache_home)
    assert second.audio.read()[0].equal(samples)
    read_clean(write_parquet(tmp_path / "a.parquet", files[:3]))
    assert len(list(cache_home.glob("asr_app/parquet/*"))) == 1
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a.parquet"))
    with pytest.raises(UserError, match="set XDG_CACHE_HOME"):
        first.audio.read()


def test_fleurs_gives_every_reading_of_a_sentence_under_a_name_of_its_own(tmp_path, files):
    rows = [
        {"id": 7, "path": f"/gone/{file.name}", "audio": {"bytes": file.read_bytes(), "path": file.name}}
        | {"transcription": "ab", "raw_transcription": "Ab.", "_skipme": file.suffix == ".mp3"}
        for file, _ in files[:4]
    ]
    parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "train.parquet")
    (found,) = check_sets(DataConfig(train=str(tmp_path / "train.parquet")), None, quietly).values()
    assert [utterance.id for utterance in found.corpus] == ["0.wav", "1.flac", "3.wav"]


def test_a_hub_download_gives_each_key_its_shards(tmp_path, files, expected):
    for name, part in (("test-00000-of-00002", files[:3]), ("test-00001-of-00002", files[3:]), ("train-0", files[:1])):
        write_parquet(tmp_path / "data" / f"{name}.parquet", part)
    write_text(tmp_path / "dataset_infos.json", "{}")
    assert batch_of(tmp_path) == expected
    assert len(read_clean(tmp_path, "train")) == 1


def test_parquet_may_name_files_and_a_row_with_no_audio_is_named(tmp_path, files):
    audio = [{"bytes": b"x", "path": None}, {"bytes": None, "path": str(files[0][0])}, None]
    parquet.write_table(pyarrow.table({"audio": audio, "text": ["a", "b", "c"]}), tmp_path / "a.parquet")
    (_, outside), (problem,) = read(tmp_path / "a.parquet")
    assert outside.audio.path == str(files[0][0])
    assert (problem.kind, problem.origin) == (ProblemKind.NO_AUDIO, f"{tmp_path / 'a.parquet'}, row 3")
    with pytest.raises(UserError, match=r"row 1 in .*a\.parquet cannot be decoded"):
        read(tmp_path / "a.parquet")[0][0].audio.read()


@pytest.mark.parametrize("as_json", [False, True])
def test_webdataset_gives_the_batches_of_its_files(tmp_path, files, expected, as_json):
    write_webdataset(tmp_path / "shard-000.tar", files[:5], as_json)
    write_webdataset(tmp_path / "shard-001.tar", files[5:], as_json)
    assert batch_of(tmp_path) == expected


@pytest.mark.parametrize("given", [".", "tarred_audio_manifest.json"])
def test_nemos_tarred_set_gives_the_batches_of_its_files(tmp_path, files, expected, given):
    for shard in (0, 1):
        write_tar(
            tmp_path / f"audio_{shard}.tar", {f"_a_{file.name}": file.read_bytes() for file, _ in files[shard::2]}
        )
    rows = [
        {"audio_filepath": f"_a_{file.name}", "text": text, "shard_id": n % 2} for n, (file, text) in enumerate(files)
    ]
    write_manifest(tmp_path / "tarred_audio_manifest.json", rows)
    assert batch_of(tmp_path / given) == expected
    (tmp_path / "audio_1.tar").write_bytes(b"")
    problems = read(tmp_path / given)[1]
    assert [("tarred set" in problem.detail, "audio_1.tar" in problem.detail) for problem in problems] == [
        (True, True)
    ] * 4


@pytest.mark.parametrize(("name", "write"), [("a.parquet", write_parquet), ("a.tar", write_webdataset)])
def test_a_shard_that_changes_is_indexed_again_and_one_cut_short_is_refused(tmp_path, files, name, write):
    assert len(batch_of(write(tmp_path / name, files[:2]))[0]) == 2
    path = write(tmp_path / name, files[1:3])
    assert batch_of(path)[0] == [1.3, 2.3]
    path.write_bytes(path.read_bytes()[:20000])
    with pytest.raises(UserError, match=f"{name} is not a whole .*copy it again"):
        read(path)


def test_a_compressed_tar_is_refused_with_the_remedy(tmp_path):
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz"):
        pass
    with pytest.raises(UserError, match="gunzip"):
        read(tmp_path / "a.tar.gz")
