"""Options of the search.

A field of `DecodingConfig` is a key of every command, and an option of `Recognizer.load`, with no other edit.
Checkpoints store them, so a new one needs a default that gives the old behaviour.
"""

import numbers
import os
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from asr_app.errors import UserError, require_choice, require_positive, require_range
from asr_app.text.normalizer import language_of

TRAINING_TEXT, STORED = "train", "stored"  # Values of `lm` that are not files.
_MAX_BEAM = 4096  # A step compares every two hypotheses.
MAX_WEIGHT = 1000  # Far more than any use, and far less than would drown the model's own scores in rounding.

_LANGUAGES = {  # Parakeet's, by their script.
    "Latin": "cs da de en es et fi fr hr hu it lt lv mt nl pl pt ro sk sl sv",
    "Cyrillic": "bg ru uk",
    "Greek": "el",
}
SCRIPTS = dict(sorted((code, script) for script, codes in _LANGUAGES.items() for code in codes.split()))


@dataclass(frozen=True)
class DecodingConfig:
    kind: str = "auto"
    max_symbols_per_frame: int = 10
    blank_penalty: float = 0.0
    # These are for beam search.
    beam_size: int = 8
    ctc_weight: float | None = None
    hotwords: list[str] | str = field(default_factory=list)  # Or a file of them.
    hotword_bonus: float = 1.0
    # These are for both searches.
    lm: str | None = None
    lm_weight: float = 0.3
    lm_bonus: float = 1.0
    language: str | None = None  # "auto" lifts a stored one.

    def __post_init__(self) -> None:
        require_choice("decoding.kind", self.kind, ("auto", "greedy", "beam"))
        if self.language is not None:
            require_choice("decoding.language", language_of(str(self.language)), [*SCRIPTS, "auto"])
            code = language_of(self.language)
            object.__setattr__(self, "language", None if code == "auto" else code)
        for option in fields(self):  # A caller's dictionary has not passed the commands' checks.
            value, whole = getattr(self, option.name), option.type is int
            is_number = option.type in (int, float, float | None) and value is not None
            if is_number and not isinstance(value, numbers.Integral if whole else numbers.Real):
                raise UserError(f"decoding.{option.name} must be a {'whole ' if whole else ''}number, not {value!r}")
        require_positive("decoding", self, "max_symbols_per_frame", "beam_size", "hotword_bonus")
        require_range("decoding", self, "lm_weight")
        if self.beam_size > _MAX_BEAM:
            raise UserError(f"decoding.beam_size must be at most {_MAX_BEAM}, not {self.beam_size}; 4 to 32 is usual")
        if self.ctc_weight is not None and not 0 <= self.ctc_weight <= 1:
            raise UserError(f"decoding.ctc_weight must be from 0 to 1, not {self.ctc_weight}")
        for name in ("blank_penalty", "hotword_bonus", "lm_weight", "lm_bonus"):
            if not abs(getattr(self, name)) <= MAX_WEIGHT:
                raise UserError(f"decoding.{name} must be within {MAX_WEIGHT} of 0, not {getattr(self, name)}")
        if not (isinstance(self.hotwords, Collection) and all(isinstance(hotword, str) for hotword in self.hotwords)):
            raise UserError(f"hotwords must be a list of strings or a file, not {self.hotwords!r}")
        if not (self.lm is None or (self.lm and isinstance(self.lm, str))):
            raise UserError(f"decoding.lm must be a file or {TRAINING_TEXT!r}, not {self.lm!r}")
        if self.kind == "greedy" and (self.hotwords or (self.ctc_weight and not self.ctc_leads)):
            needy = "hotwords need" if self.hotwords else "a decoding.ctc_weight of up to 0.5 needs"
            raise UserError(f"{needy} beam search; use decoding=beam")

    @property
    def ctc_leads(self) -> bool:
        """Whether the CTC head proposes the hypotheses, and not the transducer."""
        return (self.ctc_weight or 0) > 0.5

    @classmethod
    def changed(
        cls, stored: Mapping[str, Any], changes: Mapping[str, Any], keeps_head: bool = False
    ) -> "DecodingConfig":
        """A checkpoint's settings, with those changed that are not None.

        Asking for greedy search drops what only a beam has, and asking for a beam's size asks for a beam. Another
        language model does not inherit the weights that were chosen for the stored one.
        """
        for key in changes:
            require_choice("a decoding key", key, [field.name for field in fields(cls)])
        changes = {key: plain(value) for key, value in changes.items() if value is not None}
        implied: dict[str, Any] = {"kind": "beam"} if "beam_size" in changes else {}
        if changes.get("kind") == "greedy":
            implied = asdict(cls(**stored).as_greedy(keeps_head))
        if changes.get("lm", STORED) != STORED and stored.get("lm"):
            implied |= {"lm_weight": cls.lm_weight, "lm_bonus": cls.lm_bonus}
        return cls(**{**stored, **implied, **changes})

    def require_effect(self, given: Mapping[str, Any]) -> None:
        """Refuses a key that a user has given, and that this search would ignore."""
        needs = {
            "lm_weight": (self.lm, "a language model; give decoding.lm=FILE"),
            "lm_bonus": (self.lm, "a language model; give decoding.lm=FILE"),
            "hotword_bonus": (self.hotwords, "hotwords; give decoding.hotwords"),
            "beam_size": (self.kind != "greedy", "beam search; use decoding=beam"),
        }
        for key, (is_met, need) in needs.items():
            if given.get(key) and not is_met:
                raise UserError(f"decoding.{key} has no effect without {need}")

    def as_greedy(self, keeps_head: bool) -> "DecodingConfig":
        """By the transducer, unless the CTC head is alone, or leads and is a pretrained one."""
        by_ctc = self.ctc_weight == 1 or (keeps_head and self.ctc_leads)
        return replace(self, kind="greedy", hotwords=[], ctc_weight=self.ctc_weight if by_ctc else None)

    def resolved(self, heads: Collection[str], is_greedy: bool) -> "DecodingConfig":
        """What these mean for a model. `is_greedy` is what "auto" is for it, unless it is asked for more."""
        if self.ctc_weight and "ctc" not in heads:
            raise UserError("decoding.ctc_weight needs a CTC head, which loss.ctc_weight=0 leaves out; set it to 0")
        if self.kind == "greedy" or (self.kind == "auto" and is_greedy and not (self.hotwords or self.ctc_weight)):
            return replace(self, kind="greedy", ctc_weight=self.ctc_weight or 0.0)
        return replace(self, kind="beam", ctc_weight=self.ctc_weight if "ctc" in heads else 0.0)


def plain(value: Any) -> Any:
    """What a Python caller may give: a path, or hotwords with their weights."""
    if isinstance(value, Mapping):
        return [f"{phrase} :{weight}" for phrase, weight in value.items()]
    return os.fspath(value) if isinstance(value, os.PathLike) else value
