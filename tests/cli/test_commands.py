"""The commands as a user runs them."""

import json
import re
import subprocess
import sys
from typing import ClassVar

import pytest
from hydra.experimental.callback import Callback as HydraCallback

from asr_app import align, evaluate, export, train, transcribe
from asr_app.checkpoint.file import LAST, load_checkpoint
from tests.factories import MICRO, write_manifest
from tests.training.runs import ROOT

SCORES = r"%WER [\d.]+ \[ \d+ / {}, \d+ ins, \d+ del, \d+ sub \]\n%CER .*\n%SER [\d.]+ \[ \d+ / {} \]\n"
EXTRAS = r"95% confidence interval: .*\nReal-time factor: .*\n(?:Word confidence: .*\n)?"
HEARD = r"Not a test score: all 8 utterances .*\n"


def python(*arguments, cwd):
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with data and a run, the overrides that trained it there, and what that printed."""
    folder = tmp_path_factory.mktemp("commands")
    write_manifest(folder / "train.jsonl", range(8))
    write_manifest(folder / "test.jsonl", range(8, 11), lambda text: "Hello, world!")
    overrides = ["data.train=train.jsonl", "data.test=test.jsonl", *MICRO, "trainer.max_epochs=1", "run_dir=run"]
    return folder, overrides, python("-m", "asr_app.train", *overrides, cwd=folder)


def test_train_prints_only_its_scores_and_writes_only_in_its_folder(trained):
    assert re.fullmatch(SCORES.format(6, 3), trained[2])
    assert {path.name for path in trained[0].iterdir() if path.suffix not in (".wav", ".jsonl")} == {"run"}


def test_the_evaluation_script_finds_the_runs_test_set_from_anywhere(trained, tmp_path):
    out = python(ROOT / "scripts" / "evaluate.py", f"checkpoint={trained[0] / 'run'}", cwd=tmp_path)
    assert re.fullmatch(re.escape(trained[2]) + EXTRAS, out)
    assert list(tmp_path.iterdir()) == []


def test_rerunning_a_finished_run_prints_its_score(trained, command):
    absolute = [re.sub("=(run|.*jsonl)$", rf"={trained[0]}/\1", override) for override in trained[1]]
    status, out, errors = command(train, *absolute)
    assert (status, out) == (0, trained[2])
    assert "has finished" in errors
    assert "Epoch" not in errors


@pytest.mark.parametrize("precision", ["16-true", "bf16-true", "16-mixed", "bf16-mixed", "32-true", "64-true"])
def test_evaluate_takes_any_precision_a_file_and_another_set(trained, command, precision):
    overrides = [
        f"checkpoint={trained[0] / 'run' / LAST}",
        f"data.test={trained[0] / 'train.jsonl'}",
        "decoding=greedy",
    ]
    status, out, errors = command(evaluate, *overrides, f"precision={precision}", "wer=cpu", "device=cpu")
    assert (status, f"Precision: {precision}." in errors) == (0, True)
    assert re.fullmatch(SCORES.format(r"\d+", 8) + HEARD + EXTRAS, out)


def test_several_sets_are_scored_apart_and_together_and_saved(trained, command, tmp_path):
    sets = f"data.test=[{trained[0]}/test.jsonl,{trained[0]}/train.jsonl]"
    status, out, _ = command(evaluate, f"checkpoint={trained[0] / 'run'}", sets, "out=saved", "report=new/page.html")
    test, train = SCORES.format(6, 3), SCORES.format(r"\d+", 8) + HEARD
    blocks = {"test": test, "train": train, "All sets": test + r"Left out: 8 utterances .*\n"}
    assert status == 0
    assert re.fullmatch("\n".join(f"== {name}\n{scores}{EXTRAS}" for name, scores in blocks.items()), out)
    saved = json.loads((tmp_path / "saved" / "results.json").read_text())["sets"]
    assert {name: len(found["utterances"]) for name, found in saved.items()} == {"test": 3, "train": 8}
    assert (saved["test"]["vocabulary"]["unseen"]["words"], saved["test"]["vocabulary"]["seen"]["words"]) == (6, 0)
    assert saved["train"]["vocabulary"]["seen"]["words"] > 0
    assert (tmp_path / "saved" / "test.ref.trn").read_text().count("hello world") == 3
    assert "hello" in (tmp_path / "new" / "page.html").read_text()


def test_a_sweep_gives_each_job_a_folder(trained, command, tmp_path):
    settings = [f"data.train={trained[0] / 'train.jsonl'}", *MICRO, "trainer.max_steps=1", "run_dir=sweep"]
    assert command(train, "--multirun", *settings, "seed=3,4")[0] == 0
    assert [load_checkpoint(tmp_path / "sweep" / job / LAST).training.identity["seed"] for job in "01"] == [3, 4]


@pytest.mark.parametrize(
    ("module", "arguments", "message"),
    [
        (train, "precision=16-true", "precision=16-mixed"),
        (train, "wer=gpu trainer.accelerator=cpu", "wer=gpu needs a GPU"),
        (train, "experiment=an4", "data.root"),
        (train, "data.train=nowhere.jsonl", "nowhere.jsonl"),
        (train, "trainer.max_epoch=1", "did you mean trainer.max_epochs?"),
        (train, "precision=8-bit", "bf16-mixed"),
        (train, "init_from=. model.joiner.width=8", "model.joiner.width has no effect"),
        (train, "--multirun trainer=ddp trainer.devices=2 trainer.accelerator=cpu", "--multirun takes one device"),
        (train, "data.test=a.jsonl", "give data.train=PATH"),
        (train, "data.valid=a.jsonl", "give data.train=PATH"),
        (train, "run_dir=~nobody_here/run", "which is no user's home"),
        (train, "data.train=~nobody_here/a.jsonl", "which is no user's home"),
        (train, "+callbacks.mine._target_=nowhere.Mine", "callbacks.mine could not be made from nowhere.Mine"),
        (train, "+callbacks.mine._target_=builtins.dict", "callbacks.mine is a dict"),
        (train, "+callbacks.mine.patience=3", "callbacks.mine names no class"),
        (train, "callbacks=early_stopping callbacks.early_stopping.monitor=val_wer", "choose one of: valid/wer"),
        (train, "callbacks=early_stopping callbacks.early_stopping.patience=ten", "patience must be a number"),
        (train, "trainer.strategy=fsdp", "choose one of: auto, ddp"),
        (evaluate, "checkpoint=~nobody_here/run", "which is no user's home"),
        (export, "checkpoint=~nobody_here/run out=x", "which is no user's home"),
        (transcribe, "checkpoint=x audio=~nobody_here/a.wav", "which is no user's home"),
        (evaluate, "", "checkpoint=... is required"),
        (export, "checkpoint=x out=x quantize=int4", "choose one of: int8"),
        (evaluate, "hypotheses=a.txt", "give data.test=PATH"),
        (evaluate, "hypotheses=a.txt checkpoint=x", "give the file as baseline"),
        (evaluate, "hypotheses=a.txt data.test=x decoding=beam", "decodes nothing"),
        (evaluate, "checkpoint=x baseline=nowhere", "baseline=nowhere does not exist"),
        (evaluate, "checkpoint=x text.case=keep", "its own text rules"),
        (evaluate, "checkpoint=x data.train=a.jsonl", "evaluate scores data.test"),
        (evaluate, "checkpoint=nowhere", "nowhere does not exist"),
        (evaluate, "checkpoint=.", "holds no checkpoint"),
        (evaluate, "checkpoint=x device=cpu wer=gpu", "wer=gpu needs a GPU"),
        (evaluate, "checkpoint=x device=abacus", "device=abacus is not a device"),
    ],
)
def test_a_mistake_gets_a_short_message_and_no_traceback(command, module, arguments, message):
    status, out, errors = command(module, *arguments.split())
    assert (status, out) == (1, "")
    assert message in errors
    assert "Traceback" not in errors


@pytest.mark.parametrize("module", [train, evaluate, transcribe, align, export])
def test_help_shows_examples(command, module):
    status, out, _ = command(module, "--help")
    assert status == 0
    assert f"Examples:\n  python -m {module.__name__}" in out


def test_help_shows_the_defaults_for_ones_own_data_and_not_the_demos(command):
    out = command(train, "--help")[1]
    assert all(line in out for line in ("max_epochs: 100", "kind: char", "corpus: null", "beam_size: 8"))


@pytest.mark.parametrize(
    "typed",
    [
        "train --help",
        "train trainer.max_epoch=1",
        "train +optimizer.rate=1",
        "evaluate --help",
        "transcribe audo=a",
        "export -h",
        "align -h",
    ],
)
def test_help_and_a_mistyped_key_import_no_torch(typed, tmp_path):
    name, argument = typed.split()
    arguments = [sys.executable, "-X", "importtime", "-m", f"asr_app.{name}", argument]
    result = subprocess.run(arguments, capture_output=True, text=True, cwd=tmp_path)
    assert "Examples:" in result.stdout or "is not a config key" in result.stderr
    assert not re.search(r"\| +(torch|lightning)$", result.stderr, re.MULTILINE)


@pytest.mark.parametrize("module", [evaluate, transcribe])
def test_running_out_of_memory_in_recognition_names_the_keys(trained, command, module, monkeypatch):
    monkeypatch.setattr("asr_app.decoding.config._MAX_BEAM", 10**14)
    source = [f"audio={trained[0] / '0.wav'}"] if module is transcribe else []
    overrides = [f"checkpoint={trained[0] / 'run'}", *source, "batch.max_seconds=7", f"decoding.beam_size={10**14}"]
    status, _, errors = command(module, *overrides)
    assert status == 1
    assert re.search(r"does not fit in memory. Lower batch.max_seconds.*\(now 7\) or decoding.beam_size", errors)


class Returned(HydraCallback):
    values: ClassVar = []

    def on_job_end(self, config, job_return, **_):
        self.values.append(job_return.return_value)


def test_hydra_is_given_the_best_validation_wer(trained, command, tmp_path):
    settings = [f"data.train={trained[0] / 'train.jsonl'}", *MICRO, "trainer.max_steps=1", "run_dir=2025_01_15"]
    assert command(train, *settings, f"+hydra.callbacks.r._target_={__name__}.Returned")[0] == 0
    assert Returned.values == [100 * load_checkpoint(tmp_path / "2025_01_15" / LAST).training.progress["best_wer"]]


@pytest.mark.slow
@pytest.mark.parametrize("overrides", [[], ["precision=bf16-true"]])
def test_the_demo_learns(tmp_path, overrides):
    assert float(python("-m", "asr_app.train", *overrides, cwd=tmp_path).split()[1]) < 10


@pytest.mark.slow
def test_a_wheel_built_from_the_sdist_runs_outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.setenv("ASR_APP_CUDA", "off")
    python("-m", "build", "--outdir", tmp_path, ROOT, cwd=tmp_path)
    python("-m", "pip", "install", "--no-deps", "--target", "site", *tmp_path.glob("*.whl"), cwd=tmp_path)
    # -S keeps an editable install from answering in the wheel's place.
    monkeypatch.setenv("PYTHONPATH", ":".join([str(tmp_path / "site"), *(p for p in sys.path if "site-packages" in p)]))
    assert "CUDA kernels: not built" in python("-S", "-m", "asr_app.doctor", cwd=tmp_path)
    assert "%WER" in python("-S", "-m", "asr_app.train", "trainer.max_steps=1", cwd=tmp_path)
