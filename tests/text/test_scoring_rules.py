import pytest

from asr_app.text.normalizer import TextNormalizer
from asr_app.text.scoring_rules import SCORINGS, scoring_rules
from asr_app.text.tokenizer import UNKNOWN


@pytest.mark.parametrize(
    ("name", "language", "text", "expected"),
    [
        ("plain", None, "Mr. Gray's 2 dogs, um, ran.", "mr gray's 2 dogs um ran"),
        ("exact", None, "Mr. Gray’s 2 dogs, um, ran.", "Mr . Gray's 2 dogs , um , ran ."),
        ("exact", None, '[noise] "Well-known"... at 10:30?!', '" Well - known " . . . at 10:30 ? !'),
        ("exact", None, "你好，世界。", "你好 ， 世界 。"),
        ("whisper", None, "Mr. Gray's 2 dogs, um, ran.", "mister gray is 2 dogs ran"),
        ("whisper", "en-GB", "Twenty-one colours", "21 colors"),
        ("whisper", "fr", "L'été, um (rires) six", "l été um six"),
        ("whisper", "hi", "नमस्ते।", "नमस्ते"),
    ],
)
def test_each_scoring_has_its_rules(name, language, text, expected):
    assert scoring_rules(name, TextNormalizer(), language=language)(text) == expected


def test_a_tag_that_is_kept_is_one_word():
    assert scoring_rules("exact", TextNormalizer(tags="keep"))("Yes,[door slams] no") == "Yes , [door slams] no"


@pytest.mark.parametrize("name", SCORINGS)
@pytest.mark.parametrize("language", ["en", "ru"])
def test_what_a_model_cannot_spell_stays_under_every_scoring(name, language):
    text = f"{UNKNOWN}лка вс{UNKNOWN} {UNKNOWN}"
    assert scoring_rules(name, TextNormalizer(), language=language)(text) == text
