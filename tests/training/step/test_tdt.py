"""Training with `model.durations`."""

import pytest
import torch

import asr_app
from asr_app import Recognizer
from asr_app.checkpoint.file import load_checkpoint
from asr_app.decoding.hypotheses import Hypotheses
from asr_app.errors import UserError
from asr_app.model.calibration import Calibration
from asr_app.recognition.transcript import Detokenizer, Draft
from tests.factories import micro_checkpoint, recipe
from tests.training.runs import last, learnt, run

TDT = ["model.durations=[0,1,3]", "trainer.max_steps=2"]


def test_the_fused_and_the_full_loss_learn_the_same(micro, tmp_path):
    fused, full = (
        run(tmp_path / kind, *micro, *TDT, f"loss={kind}", "precision=64-true") for kind in ("fused", "full")
    )
    torch.testing.assert_close(learnt(fused)[0], learnt(full)[0], rtol=1e-5, atol=1e-6)
    assert len(fused.weights["joiner.output.bias"]) == len(fused.tokenizer) + 3
    assert Recognizer.load(tmp_path / "fused").transcribe(torch.randn(9000), 16000)[0].score <= 0
    with pytest.raises(UserError, match=r"model\.durations was \[0, 1, 3\], and is now \[\]"):
        run(tmp_path / "fused", *micro)


def test_an_rnnt_run_is_a_start_for_it(corpus, tone_model, tmp_path):
    asr_app.fit(*corpus, *TDT, f"init_from={tone_model}", "optimizer.lr=1e-9", f"run_dir={tmp_path}")
    before, after = load_checkpoint(tone_model).build_model(torch.float32).joiner.output.weight, last(tmp_path).weights
    torch.testing.assert_close(after["joiner.output.weight"][:-3], before)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.durations=[0]"], "durations"),
        (["model.durations=[0,2]"], "include 1"),
        (["model.durations=[1,1]"], "durations"),
        (["model.durations=[-1,1]"], "durations"),
        ([TDT[0], "loss=pruned"], "use loss=fused"),
    ],
)
def test_what_it_cannot_do_is_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        recipe(*overrides)


def test_a_word_ends_with_its_last_tokens_duration():
    tokenizer = micro_checkpoint().tokenizer
    tokens = torch.tensor([tokenizer.encode("ab c")])
    frames, durations = torch.tensor([[0, 1, 2, 20, 21]]), torch.tensor([[1, 1, 3, 1, 0]])
    found = Hypotheses(tokens, frames, torch.zeros(1), durations)
    words = Draft(Detokenizer(tokenizer, 10.0, Calibration())).extend(found.written([0])[0]).transcript(9.0).words
    assert [(word.text, word.start, word.end) for word in words] == [("ab", 0.1, 0.5), ("c", 2.1, 2.2)]
