"""Rows with named fields, from JSON Lines or a table: which field is which, and the utterance that they describe."""

import functools
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from asr_app.audio.files import AudioFile
from asr_app.audio.members import Member
from asr_app.corpus.check.problems import ProblemKind, RowError
from asr_app.corpus.config import Columns, as_list
from asr_app.corpus.manifests.rows import make_utterance, parse_seconds, segment
from asr_app.corpus.utterances import Utterance

# Each role's usual names, in groups. An earlier group wins; two names from one group are ambiguous.
_USUAL = {
    "audio": (
        "audio_filepath",
        "file_name path wav audio file file_path audio_path audio_file audio_filename wav_path wav_file wav_filename",
    ),
    "text": ("text sentence transcript transcription wrd", "words normalized_text"),
    "text_file": ("text_filepath",),
    "id": ("utterance_id utt_id", "id"),
    "speaker": ("speaker_id spk_id client_id", "speaker spk"),
    "offset": ("offset start start_time begin begin_time",),
    "duration": ("duration",),
    "end": ("end end_time stop",),
    "channel": ("channel", "channel_selector"),
    "channel_from_0": ("channel_selector",),  # As NeMo defines it.
    "split": ("split", "set", "subset", "partition"),
    "shard": ("shard_id",),
    "skip": ("_skipme",),
    "styled": ("styled",),
}
_TICKS_A_SECOND = (1, 1000, 8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000, 96000)


@functools.lru_cache(maxsize=4096)
def canonical(name: str) -> str:
    """A name without its case, spaces, punctuation, or a unit of seconds."""
    name = re.sub(r"[\s_(\[]+(s|secs?|seconds)[)\]]?\s*$", "", unicodedata.normalize("NFC", name[:200]).casefold())
    return re.sub(r"[\W_]+", "", name)


_GROUPS = {role: [set(map(canonical, group.split())) for group in groups] for role, groups in _USUAL.items()}


def is_voxpopuli(names: Sequence[str]) -> bool:
    """Its tables name no files. An id starts with the year, and its recording is YEAR/ID.ogg."""
    return {"id", "rawtext", "normalizedtext"} <= set(map(canonical, names))


def candidates(names: Sequence[str], role: str, columns: Columns) -> list[int]:
    """The places of the names that could have this role."""
    if (chosen := getattr(columns, role, None)) is not None:
        if exact := [place for place, name in enumerate(names) if name == as_list(chosen)[0]]:
            return exact
        groups = [{canonical(name)} for name in as_list(chosen)]
    else:
        groups = _GROUPS[role]
    keys = [canonical(name) for name in names]
    if role == "audio" and chosen is None:  # Hugging Face takes any column whose name ends so.
        groups = [*groups, {key for key in keys if key.endswith("filename")}]
    if role == "audio" and chosen is None and is_voxpopuli(names):
        groups = [*groups, {"id"}]
    if role == "text" and chosen is None and "audiofilepath" in keys:  # NeMo's format defines its own key.
        groups = [{"text"}, *groups]
    return next(filter(None, ([place for place, key in enumerate(keys) if key in group] for group in groups)), [])


def assign_roles(names: Sequence[str], columns: Columns, roles: Iterable[str] = _USUAL) -> dict[str, int]:
    """The place of each role that the names fill. Raises `RowError` if audio or text is missing, or any is unclear."""
    places = {}
    for role in roles:
        found, chosen = candidates(names, role, columns), getattr(columns, role, None)
        if role == "text" and not found and chosen is None and candidates(names, "text_file", columns):
            continue
        if len(found) > 1:
            both = " and ".join(repr(names[place]) for place in found[:2])
            remedy = "rename one" if names[found[0]] == names[found[1]] else f"choose with data.columns.{role}=NAME"
            raise RowError(f"both {both} could be the {role}; {remedy}")
        if found:
            places[role] = found[0]
        elif chosen is not None or role in ("audio", "text"):
            wanted = f"the {role}; name it with data.columns.{role}=NAME"
            listed = ", ".join(repr(name[:40]) for name in names[:30])
            raise RowError(f"none of {listed} is {wanted if chosen is None else f'data.columns.{role}={chosen}'}")
    return places


def utterance_from_fields(
    fields: Mapping[str, str], path: str, origin: str, channel: int | None = None, member: Member | None = None
) -> Utterance:
    """`fields` are by role. Without an offset or an end, a row is a whole file, whatever its duration says."""
    name = fields.get("audio", "").strip().replace("\\", "/")
    duration = math.nan
    if "text" not in fields:
        raise RowError("the row has no transcript", ProblemKind.NO_TRANSCRIPT)
    if channel is not None:
        name = f"{name}#{channel}"
    if fields.get("offset") or fields.get("end"):
        audio = _segment(path, fields, channel, member)
        name = f"{name}@{audio.offset:.10g}"
    else:
        audio = AudioFile(path, 0.0, None, channel, member)
        try:  # noqa: SIM105 (`suppress` would slow every row)
            duration = parse_seconds(fields.get("duration") or "0", "duration") or math.nan
        except RowError:
            pass  # A mark such as N/A. The file is measured in any case.
    name = fields.get("id", "").strip() or name
    utterance = make_utterance(name, audio, fields["text"], origin, fields.get("speaker", "").strip(), duration)
    utterance.is_styled = "styled" in fields and fields["styled"].strip().lower() in ("true", "1", "1.0")
    return utterance


def _segment(path: str, fields: Mapping[str, str], channel: int | None, member: Member | None) -> AudioFile:
    start = parse_seconds(fields.get("offset") or "0", "offset")
    duration = parse_seconds(fields["duration"], "duration") if fields.get("duration") else None
    if not fields.get("end"):  # NeMo writes a duration of 0 for the rest of the file.
        return AudioFile(path, start, duration or None, channel, member)
    end, ticks = parse_seconds(fields["end"], "end"), 1
    if duration and end > start:  # SpeechBrain counts its start and stop in samples, and its duration in seconds.
        ticks = min(_TICKS_A_SECOND, key=lambda rate: abs(math.log((end - start) / rate / duration)))
        if ticks > 1 and abs((end - start) / ticks - duration) > 0.05:
            raise RowError(f"a start of {start:g} and an end of {end:g} do not make a duration of {duration:g} s")
    return segment(path, start / ticks, end / ticks, channel, member)
