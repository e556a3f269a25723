"""The one text normaliser, for training and scoring alike."""

import unicodedata
from dataclasses import dataclass

from asr_app.errors import require_choice


@dataclass(frozen=True)
class TextNormalizer:
    """Checkpoints store these fields, so a new one needs a default that keeps the old behaviour."""

    case: str = "lower"
    punctuation: str = "remove"

    def __post_init__(self) -> None:
        require_choice("text.case", self.case, ("lower", "upper", "keep"))
        require_choice("text.punctuation", self.punctuation, ("remove", "keep"))

    def __call__(self, text: str) -> str:
        if self.case != "keep":
            text = text.lower() if self.case == "lower" else text.upper()
        if self.punctuation == "remove":
            text = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
            text = "".join(" " if unicodedata.category(c)[0] == "P" and c != "'" else c for c in text)
            text = " ".join(word.strip("'") for word in text.split())
        return " ".join(unicodedata.normalize("NFC", text).split())
