import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

import asr_app.corpus
from asr_app.audio.files import AudioFile
from asr_app.corpus.config import Columns, DataConfig
from asr_app.corpus.demo import demo_corpus
from asr_app.corpus.holdout import held_rows
from asr_app.corpus.splits import check_sets, load_splits, load_test_set
from asr_app.corpus.utterances import Corpus, Utterance
from asr_app.errors import UserError
from asr_app.progress import quietly
from tests.corpus.corpora import good_rows, read_report, write_audio, write_manifest, write_text


def utterances(count, speakers=0, folder="/a"):
    paths = [f"{folder}/{number}.wav" for number in range(count)]
    return [
        Utterance(path, AudioFile(path), f"é {n}", n + 1.0, f"row {n}", f"s{n % speakers}" if speakers else None)
        for n, path in enumerate(paths)
    ]


def hold_out(corpus):
    held = held_rows(corpus)
    return corpus.select(np.flatnonzero(~held)), corpus.select(np.flatnonzero(held))


def test_a_corpus_gives_back_its_utterances_after_selecting_and_pickling():
    rows = utterances(5, 2)
    part = pickle.loads(pickle.dumps(Corpus(rows).select([4, 0, 2]).select([0, 2])))
    assert (list(part), part[-1], part[np.int64(0)]) == ([rows[4], rows[2]], rows[2], rows[4])
    assert (len(part), part.durations.tolist(), list(part.texts())) == (2, [5, 3], ["é 4", "é 2"])


@pytest.mark.parametrize(("speakers", "held"), [(3, 200), (10, 60), (100, 30)])
def test_whole_speakers_are_held_out(speakers, held, log):
    train, valid = hold_out(Corpus(utterances(600, speakers)))
    assert (len(train), len(valid)) == (600 - held, held)
    assert not {u.speaker for u in train} & {u.speaker for u in valid}
    assert f"{held} utterances are held out" in log.text


@pytest.mark.parametrize("speakers", [0, 1, 2])
def test_with_no_speaker_to_spare_a_twentieth_is_held_out_whatever_the_order_or_place(speakers, log):
    _, valid = hold_out(Corpus(utterances(100, speakers)))
    _, again = hold_out(Corpus(utterances(100, speakers, "/moved")[::-1]))
    assert len(valid) == 5
    assert set(valid.texts()) == set(again.texts())
    assert "not by speaker" in log.text


@pytest.mark.parametrize("speakers", [0, 7])
@pytest.mark.parametrize("each_source", [False, True])
def test_copies_fall_on_one_side_and_a_corpus_without_them_is_divided_as_ever(speakers, each_source):
    corpus = Corpus(utterances(200, speakers))
    corpus.sources = np.arange(200) // 100
    corpus.sounds = np.array([(1, 900 * row, 900 * row + 1000) for row in range(200)])  # Neighbours overlap a little.
    as_ever = held_rows(corpus, each_source, apart=False)
    assert (held_rows(corpus, each_source) == as_ever).all()
    corpus.sounds[100:] = corpus.sounds[:100] + np.array([0, 40, -30])  # Each again, cut a little otherwise.
    held = held_rows(corpus, each_source)
    assert 0 < held.sum() < 70
    assert (held[:100] == held[100:]).all()
    assert (held_rows(corpus, each_source, apart=False) == as_ever).all()


def copied(folder, rows):
    """The same samples, under other names and in another format."""
    for row in rows:
        path = folder / row["audio_filepath"]
        write_audio(path.with_suffix(".flac"), samples=soundfile.read(path, dtype="int16")[0])
    return [{"audio_filepath": row["audio_filepath"].replace(".wav", ".flac"), "text": "copy"} for row in rows]


def test_a_copy_under_another_name_does_not_validate_what_its_original_trains(tmp_path):
    rows = good_rows(tmp_path, 20)
    manifest = write_manifest(tmp_path / "all.jsonl", rows + copied(tmp_path, rows))
    splits = load_splits(DataConfig(train=str(manifest)), None)
    train, valid = ({Path(u.id).stem for u in corpus} for corpus in (splits.train, splits.valid))
    assert (len(splits.valid), len(valid), train & valid) == (2, 1, set())


def test_rows_that_train_count_neither_in_validation_nor_in_the_test(tmp_path):
    rows = good_rows(tmp_path, 3)
    other = str(write_manifest(tmp_path / "b.jsonl", copied(tmp_path, rows[:2]) + good_rows(tmp_path, 1, "new")))
    config = DataConfig(train=str(write_manifest(tmp_path / "a.jsonl", rows)), valid=other, test=other)
    splits = load_splits(config, tmp_path / "problems.tsv")
    assert (len(splits.train), len(splits.valid), splits.test.heard.tolist()) == (3, 1, [True, True, False])
    assert [row["action"] for row in read_report(tmp_path / "problems.tsv")] == ["left out"] * 4
    assert len(check_sets(config, None, quietly, apart=False)["valid"].corpus) == 3
    with pytest.raises(UserError, match="every test row is a training row too"):
        load_splits(replace(config, test=str(write_manifest(tmp_path / "c.jsonl", rows[:1]))), None)
    assert load_splits(replace(config, test=config.train), None).test.heard.all()


def test_the_list_of_problems_replaces_no_file_of_the_users(tmp_path):
    manifest = write_manifest(tmp_path / "a.jsonl", good_rows(tmp_path, 2))
    with pytest.raises(UserError, match="would be overwritten"):
        load_splits(DataConfig(train=str(manifest)), write_text(tmp_path / "problems.tsv", "my notes"))


def test_the_test_source_is_plain_data_that_reads_the_set_from_any_folder(tmp_path, monkeypatch):
    write_audio(tmp_path / "audio" / "a.wav")
    write_text(tmp_path / "a.csv", "path,said\na.wav,привет\n", "cp1251")
    monkeypatch.chdir(tmp_path)
    config = DataConfig(test=["a.csv"], audio_root="audio", encoding="cp1251", columns=Columns(text="said"))
    source = json.loads(json.dumps(config.test_source()))
    monkeypatch.chdir("/")
    assert list(load_test_set(DataConfig().with_test_source(source)).texts()) == ["привет"]
    assert DataConfig(audio_root="/new").with_test_source(source).audio_root == "/new"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "data.train=PATH"),
        ({"train": []}, "data.train is empty"),
        ({"train": "absent.csv"}, "absent.csv does not exist"),
        ({"root": "."}, "use data.train"),
        ({"corpus": "an4"}, "data.root=DIR"),
        ({"corpus": "librispeech_100", "root": "absent"}, "train-clean-100 does not exist"),
        ({"encoding": "klingon"}, "data.encoding"),
        ({"max_bad_share": 5}, "data.max_bad_share"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        load_splits(DataConfig(**settings), tmp_path / "problems.tsv")


def test_the_demo_is_small_and_tests_on_unseen_voices(tmp_path):
    folder = Path(asr_app.corpus.__file__).parent / "demo_voices"
    assert 0 < sum(path.stat().st_size for path in folder.iterdir()) < 1_500_000
    splits = load_splits(DataConfig(corpus="demo"), tmp_path / "problems.tsv")
    train, valid, test = ({u.speaker for u in corpus} for corpus in (splits.train, splits.valid, splits.test))
    assert len(train | valid | test) == len(train) + len(valid) + len(test) >= 12
    assert set(" ".join(splits.test.texts()).split()) <= set(" ".join(splits.train.texts()).split())


def test_a_demo_sentence_is_the_same_each_time_and_as_long_as_it_claims():
    first, again = demo_corpus("test")[0], pickle.loads(pickle.dumps(demo_corpus("test")))[0]
    samples, rate = first.audio.read()
    assert len(samples) / rate == first.duration
    assert samples.equal(again.audio.read()[0])
