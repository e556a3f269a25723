"""Lightning's loggers, set up so that a resumed run goes on with its own curves."""

import csv
import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning.pytorch import loggers

from asr_app.errors import UserError
from asr_app.training.config import flatten
from asr_app.training.launch.lightning_private import append_to_metrics

_EVENTS = "events.out.tfevents"


def require_installed(kind: str) -> None:
    if kind in ("wandb", "mlflow") and importlib.util.find_spec(kind) is None:
        raise UserError(f"logger={kind} needs {kind}; in asr_app's folder, run pip install '.[{kind}]'")


def open_logger(config: dict[str, Any], folder: Path, step: int, settings: dict[str, Any]) -> loggers.Logger:
    """Connects at once, so that a failure costs no training.

    Args:
        config: The kind, and arguments for its class.
        step: Where the run resumes. Local curves drop what an interrupted run drew past it.
        settings: The run's, for the services that compare runs by them.
    """
    options = {key: value for key, value in config.items() if key != "kind" and value is not None}
    try:
        return _OPENERS[config["kind"]](folder, step, settings, options)
    except Exception as error:  # Each library has errors of its own.
        raise UserError(
            f"logger={config['kind']} could not start: {error}. Check its keys, or use logger=csv"
        ) from error


def close_logger(logger: loggers.Logger) -> None:
    if isinstance(logger, loggers.WandbLogger):  # Or the process's next run would add to this one.
        logger.experiment.finish()


def _tensorboard(folder: Path, step: int, _: Any, options: dict[str, Any]) -> loggers.Logger:
    earlier = sorted(folder.glob(f"tensorboard/{_EVENTS}.*"))
    logger = loggers.TensorBoardLogger(
        folder, "", "tensorboard", default_hp_metric=False, purge_step=step + 1, **options
    )
    logger.experiment.flush()
    # TensorBoard reads files by name, and each purges those before it. A name starts with the clock's second, so the
    # newest is not the last after a restart within that second, or on a machine whose clock is behind.
    if sorted(folder.glob(f"tensorboard/{_EVENTS}.*"))[: len(earlier)] != earlier:
        for place, path in enumerate(earlier):
            path.rename(path.with_name(f"{_EVENTS}.0.{place:06}"))
    return logger


def _csv(folder: Path, step: int, _: Any, options: dict[str, Any]) -> loggers.Logger:
    logger, path = loggers.CSVLogger(folder, "", "", **options), folder / "metrics.csv"
    append_to_metrics(logger, _keep_rows_to(step, path) if path.exists() else [])
    return logger


def _keep_rows_to(step: int, path: Path) -> list[str]:
    """Returns the file's columns."""
    temporary = path.with_suffix(".partial")
    with path.open(newline="", encoding="utf-8-sig") as old, temporary.open("w", newline="") as new:
        rows = csv.DictReader(old)
        columns = list(rows.fieldnames or ["step"])
        if "step" not in columns:
            raise ValueError(f"{path} is not as the run wrote it; move it away")
        writer = csv.DictWriter(new, columns)
        writer.writeheader()
        writer.writerows(row for row in rows if row["step"] and int(row["step"]) <= step)  # A kill can cut a row.
    temporary.replace(path)
    return columns


def _wandb(folder: Path, _: int, settings: dict[str, Any], options: dict[str, Any]) -> loggers.Logger:
    known = folder / "wandb.id"
    own: dict[str, Any] = {"save_dir": folder, "name": folder.name, "id": _read_id(known)}
    logger = loggers.WandbLogger(**own | options)
    known.write_text(logger.experiment.id)
    logger.log_hyperparams(settings)
    return logger


def _mlflow(folder: Path, _: int, settings: dict[str, Any], options: dict[str, Any]) -> loggers.Logger:
    known = folder / "mlflow.id"
    own: dict[str, Any] = {"run_name": folder.name, "run_id": _read_id(known)}
    own["tracking_uri"] = os.environ.get("MLFLOW_TRACKING_URI")
    if not (own["tracking_uri"] or "tracking_uri" in options):
        own["tracking_uri"] = f"sqlite:///{folder.absolute() / 'mlflow.db'}"
        own["artifact_location"] = (folder.absolute() / "mlflow_artifacts").as_uri()
    logger = loggers.MLFlowLogger(**own | options)
    known.write_text(str(logger.run_id))
    if own["run_id"] is None:  # MLflow refuses to change a parameter.
        logger.log_hyperparams(flatten(settings))
    return logger


def _read_id(path: Path) -> str | None:
    return path.read_text().strip() or None if path.exists() else None


_OPENERS: dict[str, Callable[[Path, int, dict[str, Any], dict[str, Any]], loggers.Logger]] = {
    "tensorboard": _tensorboard,
    "csv": _csv,
    "wandb": _wandb,
    "mlflow": _mlflow,
}
