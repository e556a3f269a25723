"""The one text normaliser: the style of a model's targets, and of its plain scores."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from asr_app.errors import UserError, require_choice
from asr_app.text.punctuation import TAG, without_any_punctuation, without_punctuation, without_tags

log = logging.getLogger(__name__)

# Controls and the zero-width space part words. Soft hyphens, byte-order marks and direction marks vanish. The
# zero-width joiner and non-joiner stay: Persian and Indic words are spelt with them.
_WITHOUT_INVISIBLES = dict.fromkeys([*range(0x20), *range(0x7F, 0xA0), 0x200B], " ") | dict.fromkeys(
    [0xAD, 0x61C, 0x200E, 0x200F, *range(0x202A, 0x202F), 0x2060, *range(0x2066, 0x206A), 0xFEFF], ""
)
_LANGUAGE = re.compile(r"([a-z]{2,3})([-_]\w+)*", re.IGNORECASE)
_DOTLESS_I = ("tr", "tur", "az", "aze", "azj", "crh", "gag")  # Turkish, Azeri, Crimean Tatar and Gagauz.
_DOTTED_CAPITAL, _DOTLESS = "\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}", "\N{LATIN SMALL LETTER DOTLESS I}"
_STRAY_DOTS = re.compile("i\N{COMBINING DOT ABOVE}+")


@dataclass(frozen=True)
class TextNormalizer:
    """Checkpoints store these fields, so a new one needs a default that keeps the old behaviour."""

    case: str = "lower"
    punctuation: str = "remove"
    tags: str = "remove"
    language: str | None = None

    def __post_init__(self) -> None:
        require_choice("text.case", self.case, ("lower", "upper", "keep"))
        require_choice("text.punctuation", self.punctuation, ("remove", "keep"))
        require_choice("text.tags", self.tags, ("remove", "keep"))
        if self.language is not None and not _LANGUAGE.fullmatch(self.language):
            raise UserError(f"text.language must be a code such as tr or pt-BR, not {self.language!r}")

    def __call__(self, text: str) -> str:
        text = unicodedata.normalize("NFC", text.translate(_WITHOUT_INVISIBLES) if not text.isprintable() else text)
        # SentencePiece keeps these two blocks for its own marks, and could not give them back.
        text = text.replace("\N{LOWER ONE EIGHTH BLOCK}", " ").replace("\N{LOWER FIVE EIGHTHS BLOCK}", " ")
        text = self._cleaned(text)
        if text.isascii() and "  " not in text:  # Splitting costs more than all the rest.
            return text.strip()
        return " ".join(unicodedata.normalize("NFC", text).split())

    def styled(self) -> "TextNormalizer":
        """The same rules, for a model that writes capitals and punctuation."""
        return replace(self, case="keep", punctuation="keep")

    @property
    def removes_tags(self) -> bool:
        return self.tags == "remove"

    def _cleaned(self, text: str) -> str:
        text = self._recased(text)
        if self.removes_tags:
            text = without_tags(text)
        return without_punctuation(text, not self.removes_tags) if self.punctuation == "remove" else text

    def _recased(self, text: str) -> str:
        dotless = self.language is not None and language_of(self.language) in _DOTLESS_I
        if self.case == "upper":
            return (text.replace("i", _DOTTED_CAPITAL) if dotless else text).upper()
        if self.case == "lower":
            text = (text.replace("I", _DOTLESS) if dotless else text).lower()
            return text if text.isascii() else _STRAY_DOTS.sub("i", text)
        return text


@dataclass(frozen=True)
class FirstNormalizer(TextNormalizer):
    """The rules of checkpoints in format 1, whose models write what these made of their transcripts."""

    version: int = 1

    @property
    def removes_tags(self) -> bool:
        return False

    def _cleaned(self, text: str) -> str:
        if self.case != "keep":
            text = text.lower() if self.case == "lower" else text.upper()
        return without_any_punctuation(text) if self.punctuation == "remove" else text


def language_of(code: str) -> str:
    """Without its region or script: pt-BR gives pt."""
    return re.split("[-_]", code.lower())[0]


def stored_normalizer(fields: dict[str, Any]) -> TextNormalizer:
    return FirstNormalizer(**fields) if "version" in fields else TextNormalizer(**fields)


def report_tags(normalizer: TextNormalizer, texts: Iterable[str], name: str) -> None:
    """Logs how many it removes from the set of that name."""
    found = Counter(tag for text in texts if "[" in text or "<" in text or "{" in text for tag in TAG.findall(text))
    if found and normalizer.removes_tags:
        commonest = ", ".join(f"{tag} ({count:,})" for tag, count in found.most_common(5))
        count = f"{found.total():,} tag{'s are' if found.total() > 1 else ' is'}"
        log.info("%s removed from the %s text: %s. To train on them, set text.tags=keep.", count, name, commonest)
