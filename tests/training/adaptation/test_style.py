import random
import string

import pytest

from asr_app.text.normalizer import TextNormalizer
from asr_app.text.tokenizer import TokenizerConfig, build_tokenizer
from asr_app.training.adaptation.style import Styler


@pytest.fixture(scope="module")
def tokenizer():
    return build_tokenizer(TokenizerConfig("char", 200, None), [f"{string.ascii_letters} {string.digits} éÉİı.,?¿'-[]"])


@pytest.mark.parametrize(
    ("label", "heard", "target"),
    [
        ("good morning anna", "Good morning, Anna.", "Good morning, Anna."),
        ("GOOD MORNING ANNA", "Good morning, Anna.", "Good morning, Anna."),
        ("Good Morning; Anna!!", "Good morning, Anna.", "Good morning, Anna."),
        ("FIFTY SIX", "Fifty-six.", "Fifty-six."),
        ("hier", "Yeah.", "Hier."),
        ("dix-sept", "17.", "Dix-sept."),
        ("seize", "says", "seize"),
        ("call tarpey now", "Call Tarpy, now.", "Call Tarpey, now."),
        ("Call McKay on the iPhone", "Call my key on the phone.", "Call McKay on the iPhone."),
        ("stop it is late", "Stop. Eat is late.", "Stop. It is late."),
        ("It is late. Go home.", "It is late.", "It is late. Go home."),
        ("yes", "Yes, yes.", "Yes,"),
        ("donde esta", "¿Donde esta?", "¿Donde esta?"),
        ("l\N{RIGHT SINGLE QUOTATION MARK}été [noise]", "L'été.", "L'été."),
        ("he said «no»", "", "He said no"),
        ("", "Hm.", ""),
    ],
)
def test_a_label_keeps_its_words_and_takes_the_models_style(tokenizer, label, heard, target):
    assert Styler({label: heard}, TextNormalizer(), tokenizer)(label) == target


def test_a_missed_word_is_written_as_the_model_writes_it_elsewhere(tokenizer):
    heard = {"SPELL B O B": "Spell B O B.", "IT IS O B": "It is obey."}
    assert Styler(heard, TextNormalizer(), tokenizer)("IT IS O B") == "It is O B."


@pytest.mark.parametrize("rules", [TextNormalizer(), TextNormalizer(tags="keep"), TextNormalizer(language="tr")])
def test_no_transcript_changes_how_a_label_scores(tokenizer, rules):
    dice = random.Random(0)
    parts = ["I", "İ", "it", "It's", "3.5", "3", "5", "a-b", "[noise]", "É", "«", ".", ", ", "-", "'", " ", " ", " "]
    heard = dict(["".join(dice.choices(parts, k=dice.randrange(9))) for _ in range(2)] for _ in range(500))
    styler = Styler(heard, rules, tokenizer)
    for label in heard:
        assert rules(styler(label)) == rules(label)
        assert not tokenizer.lacks_pieces_for(styler(label))
