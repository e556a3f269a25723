"""Where a report's players find each utterance's audio: in its own file, or on request inside the page."""

import base64
import io
import itertools
import os
from pathlib import Path
from urllib.parse import quote

import av

from asr_app.audio.files import Audio, AudioFile, load_audio
from asr_app.evaluation.results import Result
from asr_app.progress import ShowProgress

_RATE, _BITS_A_SECOND = 16000, 32000


def audio_urls(utterances: list[Result], folder: Path, minutes: float | None, show: ShowProgress) -> dict[int, str]:
    """By the `id()` of each result, for a page in `folder`. The worst `minutes` go into it. 0 gives no players."""
    if minutes == 0:
        return {}
    urls = {id(u): _link(u.audio, folder) for u in utterances if isinstance(u.audio, AudioFile) and not u.audio.member}
    ranked = sorted(utterances, key=lambda u: (-u.scores.wrong_sentences, -u.scores.leading.errors))
    totals = itertools.accumulate(u.duration for u in ranked)
    embedded = [u for u, total in zip(ranked, totals, strict=True) if minutes and total <= 60 * minutes]
    for done, utterance in enumerate(embedded, 1):
        if utterance.audio is not None:
            urls[id(utterance)] = _data_url(utterance.audio)
        show("Adding audio", done, len(embedded))
    return urls


def _link(audio: AudioFile, folder: Path) -> str:
    path = Path(audio.path)
    # A browser would take a ".." off the name, where the system follows a link first.
    url = quote(os.fsencode(os.path.relpath(path.resolve() if ".." in path.parts else path, folder)))
    if audio.duration is not None:
        return f"{url}#t={audio.offset:.3f},{audio.offset + audio.duration:.3f}"
    return f"{url}#t={audio.offset:.3f}" if audio.offset else url


def _data_url(audio: Audio) -> str:
    """MP3, since every browser plays it."""
    frame = av.AudioFrame.from_ndarray(load_audio(audio, _RATE).clamp(-1, 1).numpy()[None], "fltp", "mono")
    frame.sample_rate = _RATE
    encoded = io.BytesIO()
    with av.open(encoded, "w", format="mp3") as container:
        track = container.add_stream("mp3", _RATE, layout="mono", bit_rate=_BITS_A_SECOND)
        container.mux([*track.encode(frame), *track.encode(None)])
    return f"data:audio/mpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
