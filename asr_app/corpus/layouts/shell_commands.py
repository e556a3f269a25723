"""Kaldi and Lhotse may give a shell command in place of a file. It is parsed, and never run.

A command is plain if it only decodes one file, picks a channel, or changes the rate or the sample format.
"""

import re
import shlex

from asr_app.corpus.check.problems import ProblemKind, RowError

_FILE = r"(?P<file>-|[^-\s]\S*) "
_FLAC = r"(?:(?:-[cdsfF]+|--(?:stdout|decode|silent|totally-silent|force|decode-through-errors)|-o -) )*"
_SPH = r"(?:(?:-f (?:wav|rif|sph)|-p|-c [12]) )*"
_SOX_FORMAT = (
    r"-t (?!raw)(?:wav|wavpcm|sph|flac|mp3|ogg|opus|vorbis|aiff|au)|-e \S+|-b \d+|-c \d+|-[qsDGR12]|-V\d?|--no-dither"
)
_SOX_RATE = r"\d+(?:\.\d+)?k?"
_FFMPEG = r"-nostdin|-hide_banner|-nostats|-y|-vn|-(?:v|loglevel|threads) \S+"
_FFMPEG_OUTPUT = (
    r"-f (?:wav|flac)|-(?:ar|ac|ab|b:a) \d+k?|-(?:acodec|c:a|codec:a) (?:pcm_\w+|flac)|-sample_fmt \w+|-bitexact"
    r"|-map_channel 0\.0\.\d+|-af pan=(?:mono|1c)\|c0=(?:c\d+|F[LR])"
)
# Each program's plain arguments, with a space after each; where they name a channel; and the first channel's number.
_PROGRAMS = {
    "cat": (_FILE, None, 0),
    "flac": (f"{_FLAC}{_FILE}{_FLAC}", None, 0),
    "sph2pipe": (f"{_SPH}{_FILE}{_SPH}", r" -c (\d) ", 1),
    "sox": (
        rf"(?:(?:{_SOX_FORMAT}) )*{_FILE}(?:(?:{_SOX_FORMAT}|-r {_SOX_RATE}) )*- "
        rf"(?:(?:remix (?:[1-9]\d*|-)|channels 1|rate (?:-[a-zA-Z] )*{_SOX_RATE}|dither) )*",
        r" remix (\d+) ",
        1,
    ),
    "ffmpeg": (
        rf"(?:(?:{_FFMPEG}|-f wav) )*-i {_FILE}(?:(?:{_FFMPEG}|{_FFMPEG_OUTPUT}) )*(?:-|pipe:1?|/dev/stdout) ",
        r"(?: -map_channel 0\.0\.|\|c0=[cF])(\d+|[LR]) ",
        0,
    ),
}
_SPACE = "\0"  # Stands for one within a word.


def file_of_command(command: str) -> tuple[str, int | None]:
    """The file and channel of a plain command, or of a pipe of them."""
    stages = [_parse(words) for words in _stages(command)]
    plain = [stage for stage in stages if stage is not None]
    reads_the_pipe = [file in ("-", "pipe:", "pipe:0") for file, _ in plain]
    if not stages or len(plain) < len(stages) or reads_the_pipe[0] or not all(reads_the_pipe[1:]):
        raise RowError(
            f"commands are never run, and `{command.strip()[:200]}` is not a plain decode by flac, sph2pipe, sox or "
            "ffmpeg; save its output, and name that file",
            ProblemKind.REFUSED,
        )
    return plain[0][0], next((channel for _, channel in plain if channel is not None), None)


def _stages(command: str) -> list[list[str]]:
    """The words between the pipes. None at all, if a shell would do more than pipe."""
    command = command.replace("2>/dev/null", "").replace("2> /dev/null", "")
    if len(command) > 5000 or re.search(r"[;&<>`$*?\0]", command):
        return []
    lexer = shlex.shlex(command, posix=True, punctuation_chars="|")
    lexer.whitespace_split, lexer.commenters = True, ""
    stages: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word == "|":
                stages.append([])
            else:
                stages[-1].append(word)
    except ValueError:
        return []
    return stages if all(stages) else []


def _parse(words: list[str]) -> tuple[str, int | None] | None:
    if (program := words[0].rpartition("/")[2]) not in _PROGRAMS:
        return None
    plain, channel, first = _PROGRAMS[program]
    arguments = "".join(f"{word.replace(' ', _SPACE)} " for word in words[1:])
    if not (match := re.fullmatch(plain, arguments)):
        return None
    named = re.search(channel, f" {arguments}") if channel else None
    number = None if named is None else int({"L": "0", "R": "1"}.get(named[1], named[1])) - first
    return match["file"].replace(_SPACE, " "), number
