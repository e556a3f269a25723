"""Gives labels the capitals and punctuation that a model wrote for the same speech. Their words stay their own."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import regex

from asr_app.text.normalizer import TextNormalizer
from asr_app.text.punctuation import TAG
from asr_app.text.tokenizer import Tokenizer

# A word may have marks inside, as in "l'eau" and "3.5". A dash parts two words.
_WORD = regex.compile(rf"({TAG.pattern}|[^\s\p{{P}}](?:[^\s\p{{Pd}}]*[^\s\p{{P}}])?)")
_ENDS_SENTENCE = regex.compile(r"[.?!\N{HORIZONTAL ELLIPSIS}]")


@dataclass(frozen=True)
class _Text:
    lead: str  # The marks before the first word.
    words: list[str]
    gaps: list[str]  # What follows each word.
    keys: list[str]  # The words as they are scored.

    def opens_sentence(self, place: int) -> bool:
        return place == 0 or _ENDS_SENTENCE.search(self.gaps[place - 1]) is not None


class Styler:
    """`heard` has what the model wrote for each label. With no `tokenizer`, any text can be spelt."""

    def __init__(
        self, heard: Mapping[str, str], normalizer: TextNormalizer, tokenizer: Tokenizer | None = None
    ) -> None:
        self._heard, self._normalizer, self._tokenizer = heard, normalizer, tokenizer
        forms: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for label, text in heard.items():
            written, right = self._parsed(text), set(self._parsed(label).keys)
            for place, key in enumerate(written.keys):
                if key in right and not written.opens_sentence(place):
                    forms[key][written.words[place]] += 1
        self._usual = {key: counts.most_common(1)[0][0] for key, counts in forms.items()}

    def __call__(self, label: str) -> str:
        """It scores as the label does, and has no piece that the tokenizer lacks unless the label has."""
        plain, styled = self._normalizer(label), self._merged(label)
        if self._is_unspellable(styled):
            styled = " ".join("".join(map(self._spellable, styled)).split())
        is_sound = self._normalizer(styled) == plain and not self._is_unspellable(styled)
        return styled if is_sound else plain

    def _merged(self, label: str) -> str:
        own, written = self._parsed(label), self._parsed(self._heard.get(label, ""))
        has_case = not (label.isupper() or label.islower() or (label.istitle() and len(own.words) > 1))
        # Where the model began in lower case, so does the target.
        starts_upper = not written.words or not written.words[0][0].islower()
        text = written.lead if written.words else own.lead
        matcher = difflib.SequenceMatcher(None, own.keys, written.keys, autojunk=False)
        for change, first, end, written_first, written_end in matcher.get_opcodes():
            for place in range(first, end):
                twin = written_first + place - first if end - first == written_end - written_first else None
                if change == "equal" and twin is not None:
                    word, gap = written.words[twin], written.gaps[twin]
                else:
                    word = self._missed_word(own, place, has_case, written, twin)
                    is_last_of_a_change = change == "replace" and place == end - 1
                    gap = written.gaps[written_end - 1] if is_last_of_a_change else own.gaps[place]
                    if starts_upper if place == 0 else _ENDS_SENTENCE.search(text[-3:]):
                        word = word[0].upper() + word[1:]
                is_joined = gap == "-" and place + 1 < len(own.words)
                text += word + (gap if is_joined or " " in gap else f"{gap} ")
        return text.strip()

    def _missed_word(self, own: _Text, place: int, has_case: bool, written: _Text, twin: int | None) -> str:
        """A word that the model did not write, as it would stand within a sentence. `twin` is what it wrote instead."""
        word, key = own.words[place], own.keys[place]
        if has_case and not word.islower() and not (own.opens_sentence(place) and word.istitle()):
            return word
        if key in self._usual:
            return self._usual[key]
        is_name = twin is not None and written.words[twin].istitle() and not written.opens_sentence(twin)
        lower = key if key.islower() and " " not in key else word.lower()  # The key follows the language's own rules.
        return lower.capitalize() if is_name and not has_case else lower

    def _is_unspellable(self, text: str) -> bool:
        return self._tokenizer is not None and self._tokenizer.lacks_pieces_for(text)

    def _spellable(self, character: str) -> str:
        return self._normalizer(character) if self._is_unspellable(character) else character

    def _parsed(self, text: str) -> _Text:
        lead, *parts = _WORD.split(self._normalizer.styled()(text))
        words = parts[::2]
        return _Text(lead, words, parts[1::2], list(map(self._normalizer, words)))
