from dataclasses import asdict, replace

import pytest
import torch

from asr_app import Recognizer, Transcript, Word
from asr_app.checkpoint.file import save_checkpoint
from asr_app.decoding.config import SCRIPTS, DecodingConfig
from asr_app.decoding.scorers.language import LEAD_INS
from asr_app.errors import UserError
from asr_app.model.traits import ModelTraits
from tests.factories import micro_checkpoint

NOISE = 0.1 * torch.randn(8000, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def load(tmp_path):
    """A model that would write a Cyrillic letter in every frame, or else a Latin one."""

    def load(stored=None, traits=None, **decoding):
        checkpoint = micro_checkpoint("loss.ctc_weight=0", texts=("ab", "ж"))
        pieces = checkpoint.tokenizer.pieces()
        checkpoint.weights["joiner.output.bias"][[pieces.index("ж"), pieces.index("a")]] = torch.tensor([20.0, 15.0])
        settings = asdict(DecodingConfig("greedy", 1, language=stored))
        save_checkpoint(replace(checkpoint, decoding=settings, traits=traits or checkpoint.traits), tmp_path / "a.ckpt")
        return Recognizer.load(tmp_path / "a.ckpt", decoding=decoding)

    return load


def letters(recognizer, **options):
    return set(recognizer.transcribe(NOISE * torch.linspace(0, 2, len(NOISE)), 16000, **options)[0].text)


@pytest.mark.parametrize("kind", ["greedy", "beam"])
def test_only_the_languages_script_is_written(load, kind):
    assert [letters(load(kind=kind, language=code)) for code in (None, "FR-ca", "ru")] == [{"ж"}, {"a"}, {"ж"}]


def test_a_stored_language_holds_until_it_is_lifted_and_a_hotword_may_have_other_letters(load):
    assert [letters(load("fr")), letters(load("fr", language="auto"))] == [{"a"}, {"ж"}]
    assert letters(load("fr", kind="beam"), hotwords=["ж"]) == {"ж"}


@pytest.mark.parametrize(("plain", "led", "expected"), [(0.99, 1.0, "a"), (0.6, 0.5, "b"), (0.2, 0, "a")])
def test_a_doubtful_piece_is_heard_again_after_the_lead_in_unless_that_loses_text(load, plain, led, expected):
    recognizer = load(traits=ModelTraits(levels=None), language="fr")
    listener, heard = recognizer.stream().listener, []
    listener.model.encoder.register_forward_pre_hook(lambda _, inputs: heard.append(inputs[0][0]))

    def planted(ranked, *_):
        text, sureness = [("a", plain), ("b" * bool(led), led)][len(heard) - 1]
        assert ranked[0].frames.max() < 0.5 * listener.model.frame_rate  # It has none of the lead-in's frames.
        return [[(Transcript(text, 0, (Word(text, 0, 0.5, 0.5),)), sureness)]]

    listener._spelt = planted
    assert recognizer.transcribe(NOISE, 16000)[0].text == expected
    assert [len(samples) > 24000 for samples in heard] == [False] + [True] * (plain < 0.99)
    assert torch.equal(heard[-1][-len(NOISE) :], NOISE)


def test_an_unknown_code_is_refused_with_the_known_ones(load):
    with pytest.raises(UserError, match=r"decoding.language is 'french'; choose one of: bg, cs, .*uk, auto"):
        load(language="french")
    with pytest.raises(UserError, match="writes no Greek letters"):
        load(language="el")
    assert {path.stem for path in LEAD_INS.iterdir()} <= set(SCRIPTS)
