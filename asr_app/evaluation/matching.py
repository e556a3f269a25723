"""Scores another system's hypotheses, matched with a test set's utterances by id."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from asr_app.audio.files import AudioFile
from asr_app.audio.folders import AUDIO_SUFFIXES
from asr_app.corpus.utterances import Corpus, Utterance
from asr_app.errors import UserError
from asr_app.evaluation.hypothesis_files import Row, read_hypotheses
from asr_app.evaluation.result_files import SUMMARY
from asr_app.evaluation.results import Results
from asr_app.metrics.text import character_edits
from asr_app.outputs import one_line
from asr_app.text.scoring_rules import Rules

log = logging.getLogger(__name__)

_NAMED = 50  # Ids in a warning.
_LIKE_A_HYPOTHESIS = 0.5  # A character error rate. Names, paths and prompts are further from the references.
_SUFFIX = re.compile(rf"(?:{'|'.join(map(re.escape, AUDIO_SUFFIXES))})(?=@[\d.]+$|$)")


class _Index:
    """Systems name an utterance by its id or its file, with more or fewer folders, and with or without the suffix."""

    def __init__(self, utterances: Sequence[Utterance]) -> None:
        self._exact: defaultdict[str, list[int]] = defaultdict(list)
        self._whole: defaultdict[tuple[str, ...], set[int]] = defaultdict(set)
        self._tails: defaultdict[tuple[str, ...], set[int]] = defaultdict(set)
        for place, utterance in enumerate(utterances):
            self._exact[utterance.id].append(place)
            names = [utterance.id]
            self._whole[_parts(utterance.id)].add(place)
            if isinstance(utterance.audio, AudioFile):
                names.append(f"{utterance.audio.path}@{utterance.audio.offset:.10g}")
            for parts in map(_parts, names):
                for first in range(len(parts)):
                    self._tails[parts[first:]].add(place)

    def places(self, name: str) -> list[int]:
        parts = _parts(name)
        longer = (self._whole.get(parts[first:]) for first in range(len(parts)))
        found = self._whole.get(parts) or self._tails.get(parts) or next(filter(None, longer), ())
        return self._exact.get(name) or sorted(found)


def _parts(name: str) -> tuple[str, ...]:
    plain = _SUFFIX.sub("", unicodedata.normalize("NFC", name).casefold()).removesuffix("@0")
    return tuple(part for part in re.split(r"[/\\]", plain) if part not in ("", ".", ".."))


def hypothesis_file(path: Path) -> Path:
    """The file that is read for `hypotheses` or `baseline`."""
    if path.is_dir() and not (path / SUMMARY).is_file():
        raise UserError(f"{path} is a folder with no {SUMMARY}; give a file, or an earlier evaluation's out")
    return path / SUMMARY if path.is_dir() else path


def score_file(path: Path, corpora: dict[str, Corpus], rules: Rules, encoding: str | None = None) -> dict[str, Results]:
    """An utterance with no hypothesis counts as deleted. It is named, and so is a hypothesis with no utterance."""
    sets = [name for name, corpus in corpora.items() for _ in range(len(corpus))]
    utterances = [utterance for corpus in corpora.values() for utterance in corpus]
    index = _Index(utterances)
    rows, column = read_hypotheses(hypothesis_file(path), encoding, lambda name: bool(index.places(name)))
    by_set = set(corpora) <= {row.set for row in rows}  # Our own results, perhaps of other sets too.
    if by_set:
        rows = [row for row in rows if row.set in corpora]
    chosen: dict[int, Row] = {}
    extra = []
    for row in rows:
        places = index.places(row.id)
        if by_set:
            places = [place for place in places if sets[place] == row.set]
        if not places:
            extra.append(row.id)
        elif len(places) > 1 and (row.set is None or len({utterances[place].id for place in places}) > 1):
            both = " and ".join(f"{utterances[place].id} ({utterances[place].origin})" for place in places[:2])
            raise UserError(f"{row.origin}: {row.id} fits both {both}; use ids that tell them apart")
        else:  # Our own results list utterances that share an id in their order.
            earlier = chosen.setdefault(next((place for place in places if place not in chosen), places[0]), row)
            if earlier.text != row.text:
                raise UserError(f"{row.origin}: {row.id} has another hypothesis already, at {earlier.origin}")
    if not chosen:
        first = f"Its first is {rows[0].id[:80]!r}, and the" if rows else "The"
        raise UserError(
            f"no id in {path} is in the test set. {first} test set's first is {utterances[0].id!r}. A line is "
            "'ID TEXT', 'TEXT (ID)', JSON, or a row of a table whose header has id and text"
        )
    _refuse_references(path, [(row, utterances[place]) for place, row in chosen.items()], column, rules)
    found = {}
    for name, corpus in corpora.items():
        places = [place for place, own in enumerate(sets) if own == name]
        results = Results.of(corpus, [chosen[place].text if place in chosen else "" for place in places], rules)
        missing = [utterances[place].id for place in places if place not in chosen]
        found[name] = replace(results, missing=missing, extra=extra, column=column)
    absent = [name for results in found.values() for name in results.missing]
    _warn(absent, f"{path} lacks {len(absent)} of the {len(utterances)} utterances, whose words count as deleted")
    _warn(extra, f"{path} has {len(extra)} that the test set lacks, which cannot be scored")
    return found


def _refuse_references(path: Path, pairs: list[tuple[Row, Utterance]], column: str | None, rules: Rules) -> None:
    """A system may be right on every row. But then nothing else in its file should look like a system's output."""
    if any(rules(row.text) != rules(utterance.text) for row, utterance in pairs):
        return
    references = [rules(utterance.text) for _, utterance in pairs]
    for name in dict.fromkeys(name for row, _ in pairs for name in row.others):
        edits = character_edits([rules(row.others.get(name, "")) for row, _ in pairs], references)[:, :3].sum()
        if 0 < edits < _LIKE_A_HYPOTHESIS * sum(map(len, references)):
            raise UserError(
                f"{path}: {column!r} equals the references on every row, and {name!r} nearly does; keep only the "
                "column of hypotheses"
            )
    manifest = pairs[0][1].listed_in
    is_the_test_set = manifest.is_file() and manifest.samefile(hypothesis_file(path))
    row, utterance = pairs[0]
    is_their_column = not any(name != column and text == utterance.text for name, text in row.others.items())
    if path.name.endswith(".ref.trn") or (is_the_test_set and is_their_column):
        raise UserError(f"{path} holds the references themselves; give a system's output")


def _warn(ids: list[str], problem: str) -> None:
    if ids:
        more = f", and {len(ids) - _NAMED} more, which out=DIR lists" if len(ids) > _NAMED else ""
        log.warning("%s", one_line(f"{problem}: {', '.join(name[:200] for name in ids[:_NAMED])}{more}."))
