import pytest

from tests.factories import MICRO, write_manifest


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Overrides for a tiny run: 14 training utterances make 5 or 6 batches, and 5 for validation make 3."""
    folder = tmp_path_factory.mktemp("corpus")
    train, valid = (
        write_manifest(folder / "train.jsonl", range(14)),
        write_manifest(folder / "valid.jsonl", range(14, 19)),
    )
    return [f"data.train={train}", f"data.valid={valid}", "batch.max_seconds=5.5", "optimizer.warmup_steps=4"]


@pytest.fixture(scope="session")
def micro(corpus):
    return [*corpus, *MICRO, "precision=32-true", "trainer.accelerator=cpu", "decoding.max_symbols_per_frame=1"]
