from asr_app.training.callbacks import hints as advice
from tests.factories import write_manifest
from tests.training.runs import run


def test_overfitting_is_a_validation_loss_well_above_the_training_loss_with_a_poor_wer():
    assert "0.20 in training, but 1.10 in validation" in advice.overfitting_advice(0.2, 1.1, 0.6)
    assert advice.overfitting_advice(1.0, 1.1, 0.6) is None
    assert advice.overfitting_advice(0.02, 0.1, 0.03) is None
    assert advice.overfitting_advice(float("nan"), 1.1, 0.6) is None


def test_unseen_words_are_counted_by_occurrence():
    found = advice.unseen_words_advice(["a b"], ["a zebra", "zebra yak"], 0.8, by_words=True)
    assert found.startswith("75% of the validation set's words, such as zebra, yak, are unseen")
    assert "tokenizer.kind=char" in found
    assert advice.unseen_words_advice(["a b"], ["a " * 20 + "zebra"], 0.8, by_words=False) is None


def test_a_run_ends_by_saying_so(micro, tmp_path, log):
    valid = write_manifest(tmp_path / "valid.jsonl", [20, 21], lambda text: "Zero Oreo")
    run(tmp_path / "run", *micro, f"data.valid={valid}", "trainer.max_steps=1")
    assert "such as" in log.text
    assert "oreo" in (tmp_path / "run" / "train.log").read_text()
