"""Setting or overriding a private name that Lightning has renamed would do nothing, and raise nothing."""

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins.environments import SLURMEnvironment

from asr_app.training.launch import lightning_private


def test_the_counters_are_those_that_lightning_reads():
    trainer = Trainer(accelerator="cpu", logger=False, enable_checkpointing=False)
    loop = trainer.fit_loop.epoch_loop
    names = set(dir(loop))
    lightning_private.set_counters(trainer, 3, 40)
    lightning_private.skip_sigterm_broadcast(trainer)
    assert (trainer.current_epoch, trainer.global_step) == (3, 40)
    assert set(dir(loop)) == names


def test_a_csv_logger_goes_on_with_its_file(tmp_path):
    (tmp_path / "metrics.csv").write_text("loss,step\n2.0,1\n")
    logger = CSVLogger(tmp_path, "", "")
    lightning_private.append_to_metrics(logger, ["loss", "step"])
    logger.log_metrics({"loss": 1.0}, 2)
    logger.save()
    assert (tmp_path / "metrics.csv").read_text().split() == ["loss,step", "2.0,1", "1.0,2"]


def test_the_checks_that_are_overridden_exist():
    overridden = [name for name in vars(lightning_private.UncheckedSlurmEnvironment) if "validate" in name]
    assert [hasattr(SLURMEnvironment, name) for name in overridden] == [True] * 3
