"""The rules that references and hypotheses both pass through before they are compared."""

from collections.abc import Callable

from asr_app.errors import require_choice
from asr_app.extras import import_extra
from asr_app.text.normalizer import TextNormalizer, language_of
from asr_app.text.punctuation import with_marks_apart
from asr_app.text.tokenizer import UNKNOWN, Tokenizer

Rules = Callable[[str], str]

SCORINGS = ("plain", "whisper", "exact")
# Whisper's rules remove every symbol, so a letter that no transcript has carries `UNKNOWN` through them.
_UNKNOWN_AS_LETTER = "\N{CYRILLIC LETTER MULTIOCULAR O}"


def scoring_rules(
    name: str, normalizer: TextNormalizer, tokenizer: Tokenizer | None = None, language: str | None = None
) -> Rules:
    """`plain` is the normaliser itself. `exact` keeps capitals, and makes a word of each punctuation mark.

    `whisper` is Whisper's normaliser for English, or its basic one if `language` or the normaliser names another.
    """
    require_choice("scoring", name, SCORINGS)
    if name == "whisper":
        return _whisper_rules(language or normalizer.language or "en")
    styled = normalizer.styled()

    def rules(text: str) -> str:
        text = normalizer(text) if name == "plain" else with_marks_apart(styled(text), not styled.removes_tags)
        return text if tokenizer is None else tokenizer.rewritten(text)

    return rules


def _whisper_rules(language: str) -> Rules:
    if language_of(language) in ("en", "eng"):
        whisper = import_extra("whisper_normalizer.english", "scoring", "scoring=whisper").EnglishTextNormalizer()
    else:  # Marks are the vowels of Indic scripts.
        basic = import_extra("whisper_normalizer.basic", "scoring", "scoring=whisper")
        whisper = basic.BasicTextNormalizer(preserve_marks=True)

    def rules(text: str) -> str:
        words = whisper(text.replace(UNKNOWN, _UNKNOWN_AS_LETTER)).split()
        return " ".join(words).replace(_UNKNOWN_AS_LETTER, UNKNOWN)

    return rules
