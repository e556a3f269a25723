"""Removes punctuation and tags, or sets them apart, without splitting a word or making up a space."""

import functools
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

_INSIDE = r"[^\s\[\]<>{}](?:[^\[\]<>{}]{0,58}[^\s\[\]<>{}])?"  # With spaces inside its brackets, it is a comparison.
TAG = re.compile(rf"\[{_INSIDE}\]|<(?=\D){_INSIDE}>|\{{{_INSIDE}\}}")
_APOSTROPHE = "\N{RIGHT SINGLE QUOTATION MARK}"
_GERSHAYIM = "\N{HEBREW PUNCTUATION GERSHAYIM}"
_GAP = "\0"  # Where something was removed.
# Most text has nothing that the plain rule gets wrong: no number, and only Latin, Greek or Cyrillic letters.
_NEEDS_CARE = re.compile("[^ -/:-\xb6\xb8-\u052f\u1e00-\u2026]")


class _WithoutPunctuation(dict[int, str]):
    """A table for `str.translate` that learns each character when it first meets it."""

    def __missing__(self, code: int) -> str:
        self[code] = " " if unicodedata.category(chr(code))[0] == "P" else chr(code)
        return self[code]


_WITHOUT_PUNCTUATION = _WithoutPunctuation({ord("'"): "'", ord(_APOSTROPHE): "'"})


@functools.cache
def _patterns() -> dict[str, Any]:
    """Made on first use, as the settings import this module."""
    import regex

    from asr_app.text.spacing import UNSPACED

    letter = rf"(?:(?!{UNSPACED})[\p{{L}}\p{{M}}])"
    within_a_word = (
        r"(?<=[\p{L}\p{M}\p{N}])'(?=[\p{L}\p{M}\p{N}])",
        r"(?<=\d)[.,:/\u066b\u066c](?=\d)",  # The last two are Arabic's decimal and thousands marks.
        rf"(?<={letter})[\xb7\u2027\u055a\u05f4](?={letter})",  # Middle dots, Armenian's apostrophe, and gershayim.
        r"(?<=\p{Hebrew}\p{M}*)\u05f3",  # A geresh may end its word.
        r"(?<=\p{Tibetan})\u0f0b(?=[\p{L}])",  # It parts syllables.
    )
    patterns = {
        "typed_gershayim": r'(?<=[\u05d0-\u05ea])["\u201d](?=[\u05d0-\u05ea])',
        "armenian_tones": r"[\u055b\u055c\u055e\u055f]",  # They stand on a word's stressed vowel.
        "marks": rf"(?=\p{{P}})(?!{'|'.join(within_a_word)}).",
        "unspaced_gaps": rf"(?<={UNSPACED}\p{{P}}{{0,3}})\0++|\0++(?=\p{{P}}{{0,3}}{UNSPACED})",
    }
    return {name: regex.compile(pattern) for name, pattern in patterns.items()}


def without_any_punctuation(text: str) -> str:
    """A space takes the place of each mark but an apostrophe within a word."""
    text = text.translate(_WITHOUT_PUNCTUATION)
    return " ".join([word.strip("'") for word in text.split()]) if "'" in text else text


def without_punctuation(text: str, keep_tags: bool) -> str:
    if keep_tags:
        return "".join(without_punctuation(part, False) + tag for part, tag in _around_tags(text))
    if not _NEEDS_CARE.search(text):
        return without_any_punctuation(text)
    patterns = _patterns()
    text = text.replace(_APOSTROPHE, "'")
    if not text.isascii():
        text = patterns["armenian_tones"].sub("", patterns["typed_gershayim"].sub(_GERSHAYIM, text))
    return _closed(patterns["marks"].sub(_GAP, text))


def with_marks_apart(text: str, keep_tags: bool) -> str:
    """Each mark that `without_punctuation` would remove becomes a word."""
    if keep_tags:
        return " ".join(f"{with_marks_apart(part, False)} {tag}".strip() for part, tag in _around_tags(text)).strip()
    return " ".join(_patterns()["marks"].sub(r" \g<0> ", text.replace(_APOSTROPHE, "'")).split())


def _around_tags(text: str) -> Iterator[tuple[str, str]]:
    """Each stretch of text, with the tag that follows it."""
    return zip(TAG.split(text), [*TAG.findall(text), ""], strict=True)


def without_tags(text: str) -> str:
    """Such as [noise], <unk> and {breath}."""
    if "[" not in text and "<" not in text and "{" not in text:
        return text
    return _closed(TAG.sub(_GAP, text))


def _closed(text: str) -> str:
    """Gaps become spaces, except in a script that has none."""
    return (text if text.isascii() else _patterns()["unspaced_gaps"].sub("", text)).replace(_GAP, " ")
