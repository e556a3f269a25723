"""Lost files, weighted sets, shards and noise, in whole runs."""

import os
import shutil
import signal
from collections import Counter

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback

from asr_app.checkpoint.file import LAST
from asr_app.cli.console import exiting_on_mistakes
from asr_app.corpus import splits
from asr_app.corpus.check import measuring
from asr_app.errors import UserError
from tests.corpus.corpora import good_rows, read_clean, write_audio, write_manifest
from tests.corpus.shard_files import write_parquet, write_webdataset
from tests.factories import MICRO
from tests.training.runs import ROOT, assert_identical, run

SMALL = (*MICRO, "trainer.accelerator=cpu", "precision=32-true", "batch.max_seconds=4")


def seen_in(folder, *overrides):
    """The ids that a run trains and validates on."""
    train, valid = [], []
    witness = LambdaCallback(
        on_train_batch_start=lambda _trainer, _module, batch, _index: train.extend(batch.ids),
        on_validation_batch_start=lambda _trainer, _module, batch, *_: valid.extend(batch.ids),
    )
    run(folder, *overrides, callbacks=[witness])
    return train, set(valid)


def test_a_run_goes_on_without_a_lost_file_and_keeps_its_validation_set(tmp_path, log):
    rows = good_rows(tmp_path, 40)  # With 39, a twentieth is one utterance, and no longer two.
    settings = (tmp_path / "run", *SMALL, f"data.train={write_manifest(tmp_path / 'm.jsonl', rows)}")
    train, valid = seen_in(*settings, "trainer.max_epochs=1")
    (tmp_path / train[0]).unlink()
    later, still = seen_in(*settings, "trainer.max_epochs=2")
    assert (sorted(later), still, len(valid)) == (sorted(train[1:]), valid, 2)
    assert f"{train[0]} does not exist" in log.text
    assert "goes on without the rows that are left out" in log.text
    write_manifest(tmp_path / "m.jsonl", [row for row in rows if row["audio_filepath"] != train[0]])
    assert seen_in(*settings, "trainer.max_epochs=3")[1] == valid
    for name in train[1:6]:
        (tmp_path / name).unlink()
    with pytest.raises(UserError, match=r"data\.max_bad_share"):
        run(*settings, "trainer.max_epochs=4")


def test_a_lost_file_does_not_excuse_another_change(tmp_path):
    rows = good_rows(tmp_path, 12)
    settings = (tmp_path / "run", *SMALL, f"data.train={write_manifest(tmp_path / 'm.jsonl', rows)}")
    run(*settings, "trainer.max_steps=1")
    (tmp_path / "good0.wav").unlink()
    write_manifest(tmp_path / "m.jsonl", [*rows[:-1], rows[-1] | {"text": "other"}])
    with pytest.raises(UserError, match="holds another run"):
        run(*settings, "trainer.max_steps=2")


@pytest.mark.parametrize("lossy", [False, True])
def test_a_run_of_the_first_format_resumes_if_only_a_lossy_files_length_can_have_changed(tmp_path, monkeypatch, lossy):
    folder = shutil.copytree(ROOT / "tests" / "stored_runs" / "v1", tmp_path / "copy")
    monkeypatch.chdir(folder)
    speech = read_clean(folder / "speech.jsonl")[0].audio.read()[0].numpy()
    write_audio(folder / ("a.mp3" if lossy else "a.wav"), samples=np.pad(speech, (0, 576))).rename(
        folder / "speech.flac"
    )
    before = torch.load(folder / "run" / LAST)["training"]["progress"]
    settings = (
        folder / "run",
        *(folder / "overrides").read_text().split(),
        f"trainer.max_epochs={before['epoch'] + 1}",
    )
    if lossy:
        resumed = run(*settings)
        assert (resumed.training.progress["updates"], resumed.normalizer("3.5")) == (before["updates"] + 1, "3 5")
    else:
        with pytest.raises(UserError, match="holds another run"):
            run(*settings)


def test_a_new_run_from_a_checkpoint_of_the_first_format_has_the_new_text_rules(tmp_path, log):
    rows = [row | {"text": "[noise] two"} for row in good_rows(tmp_path, 2)]
    source, data = ROOT / "tests" / "stored_runs" / "v1" / "run", write_manifest(tmp_path / "m.jsonl", rows)
    tuned = run(tmp_path / "run", f"init_from={source}", f"data.train={data}", "trainer.max_steps=1", *SMALL[-3:])
    assert tuned.normalizer("[noise] 3.5") == "3.5"
    assert "1 tag is removed from the training text: [noise] (1)" in log.text


def test_sigterm_during_the_check_keeps_its_work(tmp_path, monkeypatch):
    settings = (tmp_path / "run", *SMALL, f"data.train={write_manifest(tmp_path / 'm.jsonl', good_rows(tmp_path, 6))}")
    decoded, measure, check = [], measuring.measure, splits.check_corpus

    def terminate(description, done, _total):
        if (description, done) == ("Checking audio", 4):
            os.kill(os.getpid(), signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(splits, "check_corpus", lambda *given: check(*given[:4], terminate, *given[5:]))
        with pytest.raises(SystemExit, match="143"):
            run(*settings)
        with pytest.raises(SystemExit, match="143"):  # With no handler of the run's, as under `evaluate`.
            splits.load_test_set(splits.DataConfig(test=str(tmp_path / "m.jsonl")))
    monkeypatch.setattr(measuring, "measure", lambda audio, limit: decoded.append(audio) or measure(audio, limit))
    splits.load_splits(splits.DataConfig(train=str(tmp_path / "m.jsonl")), None)
    splits.load_test_set(splits.DataConfig(test=str(tmp_path / "m.jsonl")))
    assert len(decoded) == 2 + 2


def test_a_killed_loader_ends_the_command_with_a_message(tmp_path, capsys):
    def kill_the_worker(*_):
        for worker in torch.multiprocessing.active_children():
            if worker.name.startswith("Process-"):
                worker.kill()

    data = f"data.train={write_manifest(tmp_path / 'm.jsonl', good_rows(tmp_path, 8))}"
    fault = LambdaCallback(on_train_batch_start=kill_the_worker)
    with pytest.raises(SystemExit, match="1"), exiting_on_mistakes():
        run(tmp_path / "run", *SMALL, data, "data.workers=1", "batch.max_seconds=0.5", callbacks=[fault])
    assert "a process that loads audio has died" in capsys.readouterr().err


def test_weights_give_each_set_its_share_of_an_epoch(tmp_path, log):
    sizes = {"big": 30, "mine": 2, "valid": 1}
    big, mine, valid = (write_manifest(tmp_path / f"{n}.jsonl", good_rows(tmp_path, sizes[n], n)) for n in sizes)
    data = (f"data.train=[{big},{mine}]", f"data.valid={valid}", "data.weights=[3,1]")
    counts = Counter(seen_in(tmp_path / "run", *SMALL, *data, "trainer.max_epochs=1")[0])
    assert (counts["mine0.wav"], counts["mine1.wav"], counts.total(), len(counts)) == (4, 4, 32, 26)
    assert "mine.jsonl is 25% of each epoch, which goes through it 4 times" in log.text
    assert len(set(seen_in(tmp_path / "run", *SMALL, *data, "trainer.max_epochs=2")[0]) | set(counts)) == 32


def test_weighted_shards_in_noise_train_as_their_files_do_and_resume_exactly(tmp_path):
    pytest.importorskip("pyarrow")
    rows = good_rows(tmp_path, 13)
    files = [(tmp_path / row["audio_filepath"], row["text"]) for row in rows]
    write_audio(tmp_path / "noise" / "a.flac", 5)
    write_audio(tmp_path / "rooms" / "a.wav", 0.1)
    plain = [write_manifest(tmp_path / f"{n}.jsonl", part) for n, part in enumerate((rows[:9], rows[9:12], rows[12:]))]
    shards = (write_parquet(tmp_path / "a.parquet", files[:9]), write_webdataset(tmp_path / "a.tar", files[9:12]))
    settings = (*SMALL, f"data.valid={plain[2]}", "data.weights=[1,1]", "batch.max_seconds=2", "trainer.max_epochs=2")
    noisy = (*settings, f"augmentation={{noise:'{tmp_path}/noise',rooms:'{tmp_path}/rooms',gain:6}}")
    whole = run(tmp_path / "whole", *noisy, f"data.train=[{plain[0]},{plain[1]}]")
    sharded = (tmp_path / "sharded", *noisy, f"data.train=[{shards[0]},{shards[1]}]")
    run(*sharded, "trainer.max_steps=2")
    assert_identical(run(*sharded, "data.workers=1"), whole)
    clean = run(tmp_path / "clean", *settings, f"data.train=[{plain[0]},{plain[1]}]")
    assert not torch.equal(clean.weights["joiner.output.bias"], whole.weights["joiner.output.bias"])
