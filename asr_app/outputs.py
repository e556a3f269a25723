"""What every output shares: users' text stays text, a file is whole or absent, and nobody's file is lost."""

import json
import os
import re
import secrets
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from asr_app.errors import UserError

# What a terminal obeys, what ends a line, and what reverses the direction of the text after it.
_CONTROLS = "\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069"
_CONTROL = re.compile(f"[{_CONTROLS}]")
_RAW_IN_JSON = re.compile(f"[{_CONTROLS}\ud800-\udfff]")  # Surrogates stand for the bytes of a name that is not UTF-8.
_MARK_BYTES = 1 << 16


def one_line(text: object) -> str:
    """With its controls spelt out, as `\\n` or `\\x1b`."""
    return _CONTROL.sub(lambda control: control[0].encode("unicode_escape").decode(), str(text))


def plain_lines(text: object) -> str:
    """As `one_line`, for a message that has several."""
    return "\n".join(map(one_line, str(text).split("\n")))


def json_line(value: object) -> str:
    """Readable in any script, and one line to any reader."""
    return _RAW_IN_JSON.sub(lambda raw: f"\\u{ord(raw[0]):04x}", json.dumps(value, ensure_ascii=False)) + "\n"


def spreadsheet_cell(text: object, guard: str = "'") -> str:
    """`guard` goes before what a spreadsheet would run as a formula."""
    cell = one_line(text)
    return guard + cell if re.match(r'[\s"]*[-=+@]', cell) else cell


def require_free(
    key: str,
    targets: Iterable[Path],
    inputs: Iterable[Path] = (),
    is_ours: Callable[[Path], bool] = lambda path: False,
) -> None:
    """Every command calls this, before its long work, for the files that it will write or remove.

    Args:
        key: The setting that chose the place, such as `out`.
        inputs: What the command reads. None of them is replaced, under any name, even if the command once made it.
        is_ours: Whether a file that exists is this command's own earlier output, which alone may be replaced.
    """
    read = {_identity(path) for path in inputs if path.exists()}
    for target in filter(os.path.lexists, targets):
        if target.exists() and _identity(target) in read:
            raise UserError(f"{target} is an input of this command, and would be overwritten; choose another {key}")
        if not (target.is_file() and is_ours(target)):
            raise UserError(f"{target} exists, and would be overwritten; move it away, or choose another {key}")


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def has_mark(path: Path, mark: str) -> bool:
    """Whether this text is in the file's first or last 64 KiB, which is how a command knows its own output."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_MARK_BYTES)
        file.seek(max(path.stat().st_size - _MARK_BYTES, 0))
        return mark.encode() in head or mark.encode() in file.read()


def write_whole(files: Mapping[Path, str], errors: str = "backslashreplace") -> None:
    """Writes them all under temporary names, in UTF-8, and only then renames them."""
    partial = {path: path.with_name(f".{secrets.token_hex(6)}.partial") for path in files}
    try:
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial[path].open("wb") as file:
                file.write(text.encode(errors=errors))
                file.flush()
                os.fsync(file.fileno())  # A network's disk may say only now that it is full.
        for path in files:
            partial[path].replace(path)
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror}") from None
    finally:
        for temporary in filter(os.path.exists, partial.values()):
            temporary.unlink()
