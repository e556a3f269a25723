"""Results as JSON, and as the `trn` files that NIST's sclite scores."""

import json
import re
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

from asr_app.evaluation.results import Results
from asr_app.evaluation.scoring import Scores
from asr_app.outputs import one_line, require_free, write_whole

SUMMARY = "results.json"
_SIDES = {"ref": "reference", "hyp": "hypothesis"}
# To sclite these mark alternatives, ids, comments and the like. It also ignores the case of ASCII letters.
_SPECIAL = re.compile(r"[%(){}/@;*\\<>\"A-Z]")


def check_results_folder(folder: Path, names: Iterable[str], inputs: Iterable[Path] = ()) -> list[Path]:
    """Raises unless sets of these names can be saved there. Gives the files of the results that they would replace."""
    earlier = _earlier_files(folder)
    new = [folder / SUMMARY, *(folder / f"{name}.{side}.trn" for name in names for side in _SIDES)]
    require_free("out", [*new, *earlier], inputs, lambda path: any(map(path.samefile, earlier)))
    return earlier


def save_results(sets: dict[str, Results], folder: Path, settings: dict[str, Any]) -> None:
    """Writes NAME.ref.trn and NAME.hyp.trn for each set, and results.json, in place of any earlier results."""
    earlier = check_results_folder(folder, sets)
    described = {name: _described(results) for name, results in sets.items()}
    files = _trn_files(folder, described) | {
        folder / SUMMARY: json.dumps(settings | {"sets": described}, indent=1) + "\n"
    }
    write_whole(files)
    for path in earlier:
        if not any(map(path.samefile, files)):  # As it is, if only its case differs on a disk that ignores case.
            path.unlink()


def _earlier_files(folder: Path) -> list[Path]:
    """Our results.json, if there is one, and those of its trn files that nobody has changed."""
    try:
        files = _trn_files(folder, json.loads((folder / SUMMARY).read_bytes())["sets"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return []
    unchanged = [path for path, text in files.items() if path.is_file() and path.read_bytes() == text.encode()]
    return [folder / SUMMARY, *unchanged] if files else []


def _trn_files(folder: Path, described: dict[str, Any]) -> dict[Path, str]:
    return {
        folder / f"{name}.{side}.trn": "".join(
            _trn_line(row[field], row, number) for number, row in enumerate(results["utterances"], 1)
        )
        for name, results in described.items()
        for side, field in _SIDES.items()
    }


def _described(results: Results) -> dict[str, Any]:
    scores = results.scores
    return _counts(scores) | {
        "wer": scores.words.rate,
        "cer": scores.characters.rate,
        "ser": scores.wrong_sentences / scores.sentences,
        "wer_interval": results.interval_of(by_character=False) if scores.by_character else results.interval,
        "cer_interval": results.interval if scores.by_character else None,
        "real_time_factor": results.real_time_factor,
        "confidence": asdict(results.confidence),
        "column": results.column,
        "heard_in_training": results.heard,
        "is_training_set": results.is_training_set,
        "is_model_labelled": results.is_model_labelled,
        "missing": results.missing,
        "extra": results.extra,
        "comparison": _compared(results),
        "vocabulary": {kind: asdict(misses) for kind, misses in results.misses.items()} or None,
        "utterances": [
            {name: getattr(u, name) for name in ("id", "speaker", "duration", "reference", "hypothesis", "written")}
            | {"confidences": u.confidences and [float(f"{each:.6g}") for each in u.confidences]}
            | _counts(u.scores)
            for u in results.utterances
        ],
    }


def _compared(results: Results) -> dict[str, Any] | None:
    if results.baseline is None or results.comparison is None:
        return None
    return asdict(results.comparison) | {key: getattr(results.baseline, key) for key in ("column", "missing", "extra")}


def _counts(scores: Scores) -> dict[str, Any]:
    return {"words": asdict(scores.words), "characters": asdict(scores.characters)}


def _trn_line(text: str, row: dict[str, Any], number: int) -> str:
    """sclite takes the speaker from before the id's first hyphen. The number keeps ids apart, whatever their case."""
    speaker = re.sub(r"\W|_", "", row["speaker"] or "") or "unknown"
    escaped = _SPECIAL.sub(lambda special: f"%{ord(special[0]):02x}", one_line(text))
    return f"{escaped} ({speaker}-{number}-{quote(row['id'], safe='', errors='surrogateescape')})\n"
