"""Where a text's phrases end, in any language."""

import regex

_CLOSING = r"[\p{Pe}\p{Pf}\p{Quotation_Mark}\s]*$"
_SENTENCE_END = regex.compile(rf"[\p{{Sentence_Terminal}}\u2026]{_CLOSING}")
_CLAUSE_END = regex.compile(rf"[\p{{Terminal_Punctuation}}\p{{Pd}}\p{{Pe}}]{_CLOSING}")
_ABBREVIATION = regex.compile(r"(?:^|\W)(?:\p{Lu}|\p{Lu}(?![aeiou])\p{Ll}{1,2}|\p{L}\.\p{L})\.\s*$")  # J. Mrs. e.g.


def ends_sentence(text: str) -> bool:
    return bool(_SENTENCE_END.search(text[-20:])) and not _ABBREVIATION.search(text[-20:])


def ends_clause(text: str) -> bool:
    return bool(_CLAUSE_END.search(text[-20:])) and not _ABBREVIATION.search(text[-20:])
