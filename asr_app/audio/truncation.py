"""Tells a file that was cut short from one whose header merely has the wrong length. FFmpeg accepts both."""

import re
from dataclasses import dataclass

from asr_app.audio.members import Window

# A program that writes to a pipe cannot know the size, and claims about 2 or 4 GiB.
_UNKNOWN_SIZES = (range(0x7FFF0000, 0x80010000), range(0xFFFF0000, 0x100000000))
_MP3_FRAME_COUNT = re.compile(rb"(?:Xing|Info)\0\0\0[\x01\x03\x05\x07\x09\x0b\x0d\x0f](.{4})", re.DOTALL)
_LARGEST_OGG_PAGE = 65307
_FEWEST_BYTES = 64  # Fewer after a file's end are padding.


@dataclass
class Decoded:
    """What decoding a file has met so far."""

    format: str
    stated_seconds: float | None
    channels: int
    seconds: float = 0.0
    frames: int = 0  # The codec's.
    first_byte: int = 0  # Of the first packet.
    last_byte: int = 0  # Where the last packet starts, or the first that could not be decoded.
    end_byte: int = 0  # Where the last packet ends.
    ends_badly: bool = False  # The last packet could not be decoded.
    ends_in_a_full_frame: bool = False


def is_truncated(file: Window, found: Decoded) -> bool:
    """For a file that was decoded to its end."""
    stated = found.stated_seconds
    before_samples = file.read_at(max(found.first_byte - 2048, 0), min(found.first_byte, 2048))
    match found.format:
        case "wav":  # Both the file's size and its samples' size must promise more than there is.
            head = file.read_at(0, 8)
            size, data = (
                int.from_bytes(field, "big" if head.startswith(b"RIFX") else "little")
                for field in (head[4:], before_samples[-4:])
            )
            known = not any(size in sizes for sizes in _UNKNOWN_SIZES)
            return known and size > file.size and found.first_byte + data > file.size
        case "flac":  # An encoder that has finished leaves a shorter last frame.
            if stated is None:
                return found.ends_badly
            return found.seconds < stated - 1e-6 and (found.ends_badly or found.ends_in_a_full_frame)
        case "mp3":
            count = _MP3_FRAME_COUNT.search(before_samples)
            return count is not None and found.frames < 0.99 * int.from_bytes(count[1]) - 3
        case "ogg":
            tail = file.read_at(max(file.size - _LARGEST_OGG_PAGE, 0), _LARGEST_OGG_PAGE)
            page = tail[max(tail.rfind(b"OggS\0"), 0) :]
            return page.startswith(b"OggS") and (len(page) < 27 or len(page) < 27 + sum(page[26 : 27 + page[26]]))
        case "nistsphere" if stated and abs(found.seconds * found.channels - stated) < 1e-3:
            return False  # Some headers count the samples of all channels.
        case "nistsphere" | "aiff" | "au":
            return stated is not None and found.seconds < stated - 0.01
        case "mov" | "matroska":
            return stated is not None and found.seconds < 0.9 * stated - 0.2
    return False


def has_further_samples(file: Window, found: Decoded) -> bool:
    """Whether samples follow the end that its header gives, as when a recorder crashes before it can correct that."""
    end, rest = found.end_byte, file.size - found.end_byte
    if found.format not in ("wav", "aiff", "au", "caf") or not found.frames or rest < _FEWEST_BYTES:
        return False
    for head in (file.read_at(end, 8), file.read_at(end + 1, 8)):  # A chunk of odd size is padded.
        size = min(int.from_bytes(head[4:], "little"), int.from_bytes(head[4:], "big"))
        if head.startswith((b"ID3", b"TAG", b"APETAGEX")) or (re.match(rb"[A-Za-z_][\w ]{3}", head) and size <= rest):
            return False
    return any(file.read_at(place, 1 << 20).strip(b"\0") for place in range(end, file.size, 1 << 20))
