"""Each logger with its real library, offline, over a run that is resumed once."""

import csv
import importlib.util
import json

import pytest

from asr_app.errors import UserError
from tests.training.runs import curves, run


def in_two_legs(folder, micro, *overrides):
    for steps in (2, 4):
        run(folder, *micro, *overrides, f"trainer={{max_steps:{steps},log_every_n_steps:1}}")


def test_csv_has_tensorboards_values_and_drops_only_what_lies_past_the_checkpoint(micro, tmp_path):
    in_two_legs(tmp_path / "board", micro)
    run(tmp_path / "csv", *micro, "logger=csv", "trainer={max_steps:2,log_every_n_steps:1}")
    table = tmp_path / "csv" / "metrics.csv"
    table.write_text(table.read_text() + "3,9,9\n")  # As a killed run leaves it.
    in_two_legs(tmp_path / "csv", micro, "logger=csv")
    rows = list(csv.DictReader(table.read_text().splitlines()))
    for tag, steps in (("train/loss", "1234"), ("train/gradient_norm", "1234"), ("valid/wer", "24")):
        assert [row["step"] for row in rows if row[tag]] == list(steps)
        assert [float(row[tag]) for row in rows if row[tag]] == pytest.approx(curves(tmp_path / "board")[tag])
    assert not (tmp_path / "csv" / "tensorboard").exists()


def test_mlflow_keeps_one_run(micro, tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.chdir(tmp_path)
    in_two_legs(tmp_path / "run", micro, "logger=mlflow")
    client = mlflow.MlflowClient(f"sqlite:///{tmp_path}/run/mlflow.db")
    (found,) = client.search_runs([client.get_experiment_by_name("asr_app").experiment_id])
    assert sorted(point.step for point in client.get_metric_history(found.info.run_id, "train/loss")) == [1, 2, 3, 4]
    assert (found.data.params["optimizer.lr"], "valid/wer" in found.data.metrics) == ("0.002", True)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_wandb_keeps_one_run(micro, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path / "config"))
    wandb = pytest.importorskip("wandb")
    in_two_legs(tmp_path, micro, "logger=wandb", "logger.offline=true")
    wandb.teardown()
    files = list(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    assert {file.stem for file in files} == {f"run-{(tmp_path / 'wandb.id').read_text()}"}
    written = b"".join(file.read_bytes() for file in files)
    assert all(tag in written for tag in (b"train/loss", b"valid/wer", json.dumps("warmup_steps").encode()))


@pytest.mark.parametrize("kind", ["wandb", "mlflow"])
def test_a_missing_extra_is_named_at_once(micro, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=rf"pip install '\.\[{kind}\]'"):
        run(tmp_path / "run", *micro, f"logger={kind}")
    assert not (tmp_path / "run").exists()


def test_a_wrong_argument_is_named(micro, tmp_path):
    with pytest.raises(UserError, match=r"logger=csv could not start.*colour"):
        run(tmp_path, *micro, "logger=csv", "+logger.colour=red")


def test_tensorboard_shows_a_resumed_run_whole_though_the_first_machines_clock_was_ahead(micro, tmp_path):
    run(tmp_path, *micro, "trainer={max_steps:2,log_every_n_steps:1}")
    (first,) = (tmp_path / "tensorboard").glob("events.*")
    first.rename(first.with_name("events.out.tfevents.9999999999.host.1.0"))
    run(tmp_path, *micro, "trainer={max_steps:4,log_every_n_steps:1}")
    assert len(curves(tmp_path)["train/loss"]) == 4
