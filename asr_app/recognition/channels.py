"""One transcript from those of a recording's channels, each of which has a speaker of its own."""

import itertools
from dataclasses import replace

from asr_app.recognition.transcript import Transcript, Word
from asr_app.text.spacing import joined

_PAUSE = 0.3  # Seconds. A speaker's words with less between them stay together, whatever the others say meanwhile.


def merged(channels: list[Transcript]) -> Transcript:
    numbered = tuple(
        replace(each, words=tuple(replace(word, channel=number) for word in each.words))
        for number, each in enumerate(channels, 1)
    )
    words = sorted((word for each in numbered for word in each.words), key=lambda word: word.start)
    text = joined(text for _, text in turns(numbered))
    return Transcript(text, sum(each.score for each in channels), tuple(words), channels=numbered)


def turns(channels: tuple[Transcript, ...]) -> list[tuple[int | None, str]]:
    """Who speaks, and what they say until another does."""
    phrases: list[list[Word]] = []
    for each in channels:
        for place, word in enumerate(each.words):
            if not place or word.start - each.words[place - 1].end >= _PAUSE:
                phrases.append([])
            phrases[-1].append(word)
    words = itertools.chain(*sorted(phrases, key=lambda phrase: phrase[0].start))
    return [(channel, joined(w.text for w in own)) for channel, own in itertools.groupby(words, lambda w: w.channel)]
