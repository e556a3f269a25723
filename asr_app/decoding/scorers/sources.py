"""What users give a search, as the model would write it: hotwords with their weights, and a language model's text."""

import re
from collections.abc import Callable, Iterable

from asr_app.decoding.config import MAX_WEIGHT
from asr_app.errors import UserError
from asr_app.model.traits import ModelTraits
from asr_app.paths import user_path
from asr_app.text.lines import TextFiles
from asr_app.text.normalizer import TextNormalizer
from asr_app.text.tokenizer import Tokenizer

# Between two digits, as in 10:30 or 1,000, a colon or a comma is text. A decimal comma needs another separator.
_WEIGHTED = re.compile(r"(.*?)\s*(?:[\t;]|(?<!\d)[:,])\s*\"?([-+]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:e[-+]?\d+)?)[\s,;\"]*")
_HEADER = re.compile(
    r'"?[\w ]+"?\s*[\t;,:]\s*"?(?:weights?|boost|bonus|score)"?\s*|"?(?:hot ?words?|phrases?)"?\s*', re.I
)
_SEVERAL = re.compile(r"^\s*[\[{]|(?:[\t;]|(?<!\d),)\s*[^\s,;]")


def listed_hotwords(hotwords: Iterable[str] | str) -> list[str]:
    """The list itself, or the lines of the file that a string names."""
    if not isinstance(hotwords, str):
        return list(hotwords)
    if not (path := user_path(hotwords)).exists():
        raise UserError(f"hotwords must be a list of strings, as in [{hotwords}], or a file; {path} does not exist")
    lines = [line.strip() for _, line in TextFiles(None).lines(path) if line.strip(" \t,;")[:1] not in ("", "#")]
    phrases = lines[1:] if lines and _HEADER.fullmatch(lines[0]) else lines
    if not phrases:
        raise UserError(f"{path} holds no hotwords; write one on each line")
    for line in phrases:
        weighted = _WEIGHTED.fullmatch(line)
        if _SEVERAL.search(re.sub(r'"[^"]*"', "_", weighted[1] if weighted else line)):
            raise UserError(
                f"{path} has the line {line[:60]!r}, which may be one hotword or several; write one on each line, "
                "and put one that has a comma in double quotes"
            )
    return phrases


def weighted_phrases(hotwords: Iterable[str], tokenizer: Tokenizer, normalizer: TextNormalizer) -> dict[str, float]:
    """Normalised. Of a phrase that is listed twice, the later weight counts."""
    weights, unspellable = {}, []
    for hotword in hotwords:
        match = _WEIGHTED.fullmatch(hotword)
        text, weight = (match[1], float(match[2].replace(",", "."))) if match else (hotword, 1.0)
        if not 0 < weight <= MAX_WEIGHT:
            raise UserError(f"the hotword {hotword!r} must have a positive weight, of at most {MAX_WEIGHT}")
        if not (phrase := normalizer(text)):
            raise UserError(f"the hotword {hotword!r} is empty once it is normalised")
        if tokenizer.lacks_pieces_for(phrase):
            unspellable.append(hotword)
        weights[phrase] = weight
    if unspellable:
        others = f", nor can {len(unspellable) - 1} more ({', '.join(map(repr, unspellable[1:5]))})"
        raise UserError(
            f"the hotword {unspellable[0]!r} cannot be spelt by this model's tokenizer"
            f"{others * (len(unspellable) > 1)}; leave it out. A weight comes after a colon, as in 'new york :2'"
        )
    return weights


def writing_rules(traits: ModelTraits, tokenizer: Tokenizer, normalizer: TextNormalizer) -> Callable[[str], str]:
    """From a line of text to what the model would write. In another style, it would count against the model's own."""
    if not traits.is_styled:
        return normalizer
    styled = normalizer.styled()

    def written(line: str) -> str:
        text = styled(line)
        text = text.lower() if text.isupper() and " " in text else text  # One such word is likelier an acronym.
        sentence = text[:1].upper() + text[1:] + "." * text[-1:].isalnum()
        return next((each for each in (sentence, text) if not tokenizer.lacks_pieces_for(each)), None) or normalizer(
            line
        )

    return written
