import os
from pathlib import Path

import numpy as np
import pytest

from asr_app.corpus.check import measuring
from asr_app.corpus.check.checking import Checked
from asr_app.corpus.check.problems import Problem, ProblemKind
from asr_app.corpus.check.report import write_report
from asr_app.corpus.config import DataConfig
from asr_app.corpus.splits import check_sets, load_test_set
from asr_app.corpus.utterances import Corpus
from asr_app.errors import UserError
from asr_app.progress import quietly
from tests.corpus.corpora import check, good_rows, read_report, write_audio, write_manifest, write_text


def row(name, text="x", **fields):
    return {"audio_filepath": name, "text": text, **fields}


def patch(path, place, content):
    data = bytearray(path.read_bytes())
    data[place : place + len(content)] = content
    path.write_bytes(data)


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files that the checking pass decodes."""
    names, measure = [], measuring.measure
    monkeypatch.setattr(
        measuring, "measure", lambda audio, limit: names.append(Path(audio.path).name) or measure(audio, limit)
    )
    return names


def test_every_kind_of_bad_row_is_left_out_and_listed_with_its_row(tmp_path, log):
    (tmp_path / "empty.wav").touch()
    write_audio(tmp_path / "none.wav", 0)
    write_audio(tmp_path / "short.wav", 0.2)
    write_audio(tmp_path / "nan.wav", samples=np.r_[np.zeros(8000), np.nan], subtype="FLOAT")
    write_audio(tmp_path / "long.flac", rate=1000, samples=np.zeros(601_000))
    bad = [
        (row("absent.wav"), "missing audio"),
        (row("empty.wav"), "undecodable audio"),
        (row("none.wav"), "undecodable audio"),
        (row("nan.wav"), "NaN or infinite samples"),
        (row("good0.wav"), "duplicate id"),
        (row("good1.wav", offset=0.25, duration=2), "segment outside its file"),
        (row("good1.wav", offset=0.5), "segment outside its file"),
        (row("short.wav", "word " * 20), "transcript too long for its audio"),
        (row("long.flac"), "over a limit"),
    ]
    train, report = check(tmp_path, good_rows(tmp_path, 2) + [fields for fields, _ in bad])
    assert [utterance.id for utterance in train] == ["good0.wav", "good1.wav"]
    for number, (listed, (fields, kind)) in enumerate(zip(report, bad, strict=True), 3):
        assert (listed["action"], listed["problem"]) == ("left out", kind)
        assert listed["row"] == f"{tmp_path / 'train.jsonl'}, line {number}"
        assert fields["audio_filepath"] in listed["detail"]
        assert kind in log.text
        assert listed["row"] in log.text


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".ogg", ".opus", ".sph"])
def test_a_truncated_file_is_named_and_a_whole_one_passes(tmp_path, suffix):
    data = write_audio(tmp_path / f"whole{suffix}", 4).read_bytes()
    (tmp_path / f"cut{suffix}").write_bytes(data[: len(data) * 3 // 4])
    train, (listed,) = check(tmp_path, [row(f"whole{suffix}"), row(f"cut{suffix}")])
    assert train.durations.tolist() == [4]
    assert listed["row"].endswith("train.jsonl, line 2")
    assert str(tmp_path / f"cut{suffix}") in listed["detail"]


@pytest.mark.parametrize(
    ("name", "patches"),
    [
        ("streamed.wav", {4: b"\xff" * 4, 40: b"\xff" * 4}),
        ("overstated.wav", {40: (64000).to_bytes(4, "little")}),
        ("streamed.flac", {22: bytes(4)}),
        ("overstated.flac", {22: (2**31).to_bytes(4, "big")}),
    ],
)
def test_the_decoded_length_counts_when_a_header_is_wrong(tmp_path, name, patches):
    path = write_audio(tmp_path / name, 1)
    for place, content in patches.items():
        patch(path, place, content)
    train, report = check(tmp_path, [row(name)])
    assert (train.durations.tolist(), len(train[0].audio.read()[0]), report) == ([1], 16000, [])


@pytest.mark.parametrize("claimed", [0.1, 5000])
def test_the_decoded_length_counts_when_a_manifest_is_wrong(tmp_path, claimed):
    write_audio(tmp_path / "a.wav", 2, rate=44100)
    train, (listed,) = check(tmp_path, [row("a.wav", duration=claimed)])
    assert (train.durations.tolist(), listed["problem"], listed["action"]) == ([2], "wrong duration", "kept")


def test_segments_of_one_file_are_judged_one_by_one_and_decode_it_once(tmp_path, decoded):
    samples = np.zeros(700_000)
    samples[1500] = np.inf
    write_audio(tmp_path / "a.wav", rate=1000, samples=samples, subtype="FLOAT")
    spans = [(0, 1), (1, 1), (699, 1.25), (2, 650)]
    train, report = check(tmp_path, [row("a.wav", offset=offset, duration=duration) for offset, duration in spans])
    assert [(utterance.audio.offset, utterance.duration) for utterance in train] == [(0, 1), (699, 1)]
    assert [listed["problem"] for listed in report] == ["NaN or infinite samples", "over a limit"]
    assert decoded.count("a.wav") == 1


def test_the_summary_gives_hours_utterances_and_a_histogram(tmp_path, log):
    for name, seconds in (("a", 0.5), ("b", 0.5), ("c", 35)):
        write_audio(tmp_path / f"{name}.wav", seconds, rate=1000)
    check(tmp_path, [row("a.wav"), row("b.wav"), row("c.wav")])
    summary = " ".join(log.text.split())
    assert "training set has 3 utterances, 0.01 hours (36 s): 0 to 1 s 2 ###" in summary
    assert "30 to 60 s 1 ###" in summary


def test_training_stops_only_past_the_allowed_share_and_still_lists_the_rows(tmp_path):
    rows = [*good_rows(tmp_path, 3), row("absent.wav")]
    with pytest.raises(UserError, match=r"(?s)1 of 4 training rows.*line 4.*data\.max_bad_share"):
        check(tmp_path, rows, max_bad_share=0.2)
    assert "absent.wav" in (tmp_path / "run" / "problems.tsv").read_text()
    assert len(check(tmp_path, rows, max_bad_share=0.25)[0]) == 3
    with pytest.raises(UserError, match=r"data\.audio_root"):
        check(tmp_path, rows[3:])


def test_a_test_set_loses_no_row_unless_allowed_and_then_names_each(tmp_path, log):
    rows = [*good_rows(tmp_path, 1) * 2, *(row(f"absent{number}.wav") for number in range(6))]
    manifest = str(write_manifest(tmp_path / "test.jsonl", rows))
    with pytest.raises(UserError, match=r"(?s)6 of 8 test rows.*data\.max_bad_test_share"):
        load_test_set(DataConfig(test=manifest))
    log.clear()
    assert len(load_test_set(DataConfig(test=manifest, max_bad_test_share=0.75))) == 2
    assert all(f"absent{number}.wav" in log.text for number in range(6))


def test_the_second_pass_decodes_only_what_changed(tmp_path, decoded, cache_home):
    config = DataConfig(test=str(write_manifest(tmp_path / "a.jsonl", good_rows(tmp_path, 3))))
    files, shown = set(tmp_path.iterdir()), []
    cold = load_test_set(config, lambda *progress: shown.append(progress))
    assert (len(decoded), shown[-1]) == (3, ("Checking audio", 3, 3))
    assert list(load_test_set(config)) == list(cold)
    assert (len(decoded), set(tmp_path.iterdir()), len(list(cache_home.rglob("*.npz")))) == (3, files, 1)
    before = (tmp_path / "good1.wav").stat()
    while (tmp_path / "good1.wav").stat().st_ctime_ns == before.st_ctime_ns:  # Until the file system's clock ticks.
        write_audio(tmp_path / "good1.wav", 1, rate=8000)  # The same size.
        os.utime(tmp_path / "good1.wav", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (load_test_set(config).durations.tolist(), decoded[3:]) == ([0.5, 1, 0.5], ["good1.wav"])


def test_many_files_are_checked_in_other_processes_with_the_same_results(tmp_path):
    seconds = [(number + 10) / 100 for number in range(120)]
    rows = [row(write_audio(tmp_path / f"{length}.wav", length, rate=1000).name) for length in seconds]
    (tmp_path / "0.5.wav").write_bytes(b"no audio")
    train, (listed,) = check(tmp_path, rows)
    assert train.durations.tolist() == [length for length in seconds if length != 0.5]
    assert (listed["problem"], listed["row"][-7:]) == ("undecodable audio", "line 41")


def test_an_interrupted_pass_keeps_its_work(tmp_path, decoded):
    config = DataConfig(test=str(write_manifest(tmp_path / "a.jsonl", good_rows(tmp_path, 3))))

    def interrupt(description, done, total):
        if (description, done) == ("Checking audio", 2):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        load_test_set(config, interrupt)
    decoded.clear()
    assert (len(load_test_set(config)), decoded) == (3, ["good2.wav"])


def test_a_damaged_or_unwritable_cache_costs_only_a_warning(tmp_path, cache_home, monkeypatch, log):
    config = DataConfig(test=str(write_manifest(tmp_path / "a.jsonl", good_rows(tmp_path, 2))))
    load_test_set(config)
    (cache,) = cache_home.rglob("*.npz")
    patch(cache, cache.read_bytes().index(np.float64(0.5).tobytes()), np.float64(9).tobytes())
    assert load_test_set(config).durations.tolist() == [0.5, 0.5]
    assert "is damaged" in log.text
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a.jsonl"))
    assert len(load_test_set(config)) == 2
    assert "XDG_CACHE_HOME" in log.text


def test_shared_audio_is_found_under_another_name_and_only_where_segments_overlap(tmp_path, log):
    samples = np.random.default_rng(0).integers(-9999, 9999, 64000).astype(np.int16)
    write_audio(tmp_path / "a.wav", samples=samples)
    write_audio(tmp_path / "copy.flac", samples=samples)
    rows = [row("copy.flac", offset=2, duration=1), row("copy.flac", offset=1, duration=2), *good_rows(tmp_path, 1)]
    test = str(write_manifest(tmp_path / "test.jsonl", rows))
    _, (listed,) = check(tmp_path, [row("a.wav", offset=0, duration=2)], test=test)
    assert (listed["set"], listed["row"], listed["action"]) == ("test", f"{test}, line 2", "left out")
    assert "audio shared with the training set" in log.text


def test_a_list_joins_its_sources_and_ids_clash_only_on_the_same_audio(tmp_path):
    paths = [
        str(write_manifest(tmp_path / name / "m.jsonl", [good_rows(tmp_path / name, 1, name)[0] | {"id": 1}]))
        for name in "ab"
    ]
    train, (listed,) = check(tmp_path, [], train=[*paths, paths[0]])
    assert (len(train), listed["problem"]) == (2, "duplicate id")


def test_readings_of_one_sentence_all_train_except_in_a_run_of_an_older_format(tmp_path):
    manifest = write_manifest(tmp_path / "m.jsonl", [fields | {"id": 7} for fields in good_rows(tmp_path, 3)])
    config = DataConfig(train=str(manifest), max_bad_share=1)
    assert [len(check_sets(config, None, quietly, apart=apart)["train"].corpus) for apart in (True, False)] == [3, 1]


def test_rows_marked_by_skipme_are_left_out_and_counted_but_are_no_faults(tmp_path, log):
    marks = ["", 0, False, None, "made-up text", 1, True]
    rows = [fields | {"_skipme": mark} for fields, mark in zip(good_rows(tmp_path, 7), marks, strict=True)]
    lines = "".join(f"{fields['audio_filepath']},x,{fields['_skipme'] or ''}\n" for fields in rows)
    table = write_text(tmp_path / "a.csv", f"path,text,_skipme\n{lines}absent.wav,x,no audio\n")
    for config in ({}, {"train": str(table)}):
        log.clear()
        train, report = check(tmp_path, [*rows, {"_skipme": "no audio"}], max_bad_share=0, **config)
        assert [utterance.id for utterance in train] == [f"good{number}.wav" for number in range(4)]
        assert [listed["action"] for listed in report] == ["left out"] * 4
        assert "marked by _skipme: 4 training rows, left out" in log.text


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(1)", ' "=1"'])
def test_the_list_of_problems_holds_no_formula_and_no_control(tmp_path, name):
    problem = Problem(ProblemKind.NO_AUDIO, f"{name}.csv row 2", f"{name}\t\n\x1b[2J")
    write_report([Checked("train", Corpus([]), [problem], 1)], tmp_path / "problems.tsv")
    (listed,) = read_report(tmp_path / "problems.tsv")
    assert (listed["row"], listed["detail"]) == (f"'{name}.csv row 2", f"'{name}\\t\\n\\x1b[2J")
