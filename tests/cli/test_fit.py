"""`asr_app.fit`, as scripts and sweeps call it."""

import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hydra import compose, initialize_config_dir

import asr_app
from tests.factories import MICRO, write_manifest
from tests.training.runs import ROOT, last


@pytest.fixture
def brief(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_manifest(tmp_path / "train.jsonl", range(6))
    return ["data.train=train.jsonl", *MICRO, "trainer.max_steps=1", "decoding.max_symbols_per_frame=1"]


def test_it_gives_the_folder_and_both_rates_in_percent_and_prints_no_result(brief, capsys):
    result = asr_app.fit(*brief, "data.test=train.jsonl", "run_dir=my (2)")
    assert result.run_dir.name == "my (2)"
    assert result.valid_wer == 100 * last(result.run_dir).training.progress["best_wer"] > 1
    assert result.test_wer > 1
    assert capsys.readouterr().out == ""
    assert asr_app.fit(*brief, "run_dir=my (2)").test_wer is None


def test_it_works_in_a_thread_of_another_hydra_program(brief, tmp_path):
    (tmp_path / "mine.yaml").write_text("size: 3")
    with initialize_config_dir(str(tmp_path), version_base="1.3"), ThreadPoolExecutor() as pool:
        assert pool.submit(asr_app.fit, *brief, "trainer.strategy=auto").result().run_dir.is_dir()
        assert compose("mine").size == 3


def test_ctrl_c_saves_and_is_a_keyboard_interrupt(brief, tmp_path):
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        asr_app.fit(*brief, "run_dir=run", "+callbacks.stop={_target_:tests.training.faults.Interrupt,_args_:[1]}")
    assert (last(tmp_path / "run").training.progress["step"], signal.getsignal(signal.SIGINT)) == (1, handler)


@pytest.mark.parametrize(
    ("override", "message"),
    [("trainer.max_epoch=1", "did you mean"), ("model=huge", "medium"), (["model=tiny"], "a string of its own")],
)
def test_a_mistake_is_a_value_error(override, message):
    with pytest.raises(ValueError, match=message):
        asr_app.fit(override)


def test_naming_them_imports_no_lightning_and_the_package_alone_no_hydra():
    code = "import sys, asr_app; assert 'hydra' not in sys.modules; asr_app.fit; assert 'lightning' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_manuals_optuna_sweep(brief, monkeypatch):
    pytest.importorskip("optuna")
    (code,) = re.findall(r"```python\n(import optuna.*?)```", (ROOT / "docs" / "training.md").read_text(), re.DOTALL)
    fit = asr_app.fit
    monkeypatch.setattr(asr_app, "fit", lambda *overrides: fit(*overrides, *brief), raising=False)
    exec(code.replace("n_trials=20", "n_trials=2"), names := {})
    for trial in names["study"].trials:
        folder = ROOT.cwd() / "runs" / "sweep" / str(trial.number)
        assert trial.value == 100 * last(folder).training.progress["best_wer"]
        assert f"lr: {trial.params['lr']}" in (folder / "config.yaml").read_text()
    assert len(names["study"].trials) == 2
