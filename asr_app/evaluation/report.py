"""The error report: one HTML page, with no script, no audio of its own, and nothing to fetch from a network."""

import html
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asr_app.evaluation.alignment import Pair, align
from asr_app.evaluation.config import ReportConfig
from asr_app.evaluation.players import audio_urls
from asr_app.evaluation.results import Result, Results
from asr_app.metrics.text import ErrorCounts
from asr_app.outputs import one_line
from asr_app.progress import ShowProgress, quietly
from asr_app.text.spacing import units

Counted = tuple[Result, ErrorCounts]

_CONFUSIONS, _SPEAKERS, _DURATION_BANDS = 10, 20, 5
REPORT_MARK = '<meta name="viewport" content="width=device-width"><title>Errors of '  # How every report starts.
_DEFAULTS = ReportConfig()
_SURE = 0.9  # A word with less confidence is shaded.
_ABSOLUTE = re.compile(r"(?:[A-Za-z]:|file:)?[/\\]")
_STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; color: #1c2430; background: white; max-width: 70rem; margin: 1.5rem auto;
       padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.4rem } h2 { border-bottom: 1px solid #ccd3dc } h3 { font-size: 1rem; margin-bottom: .4rem }
small { color: #566170 } summary { cursor: pointer; margin: 1rem 0 }
.panels { display: grid; grid-template-columns: repeat(auto-fit, minmax(18rem, 1fr)); gap: 0 2.5rem }
table { border-collapse: collapse; width: 100% } td, th { padding: 1px .4rem 1px 0; text-align: left }
th { font-weight: normal; color: #566170 } .number { text-align: right; white-space: nowrap }
.track { width: 35% } .bar { height: .8rem; background: #1f6fb2 }
.utterance { display: flex; flex-wrap: wrap; gap: .3rem 1rem; align-items: center; padding: .45rem 0;
             border-top: 1px solid #e6eaef }
.utterance > div { flex: 1 1 24rem } audio { height: 2rem; max-width: 100% }
.new, .unseen > :first-child { text-decoration: underline }
.pairs { display: flex; flex-wrap: wrap; gap: .3rem .15rem; font-family: ui-monospace, monospace }
.pairs > span { display: grid; padding: 0 .25rem; border-radius: 3px }
.sub { background: #ffe49a } .del { background: #ffc4c0 } .ins { background: #bfe0ff }
.doubtful { border-radius: 3px; background: rgb(90 50 160 / calc(.12 + .45 * var(--doubt))) }
"""


@dataclass(frozen=True)
class _Page:
    short_names: dict[str, str]
    urls: dict[int, str]  # By the `id()` of each result.

    def name(self, name: str) -> str:
        return self.short_names.get(name, name)


def render_report(
    sets: dict[str, Results],
    title: str,
    folder: Path = Path(),
    config: ReportConfig = _DEFAULTS,
    show: ShowProgress = quietly,
) -> str:
    """For a file in `folder`."""
    found = [utterance for results in sets.values() for utterance in results.utterances]
    names = {}
    if not config.absolute_paths:
        others = [name for results in sets.values() for name in (*results.extra, *results.missing)]
        names = shortened([*(u.id for u in found), *(u.speaker or "" for u in found), *others])
        title = shortened([title], least=3 if title.endswith(".ckpt") else 1).get(title, title)
    page = _Page(names, audio_urls(found, folder, config.audio_minutes, show))
    return (
        f'<!doctype html>\n<html lang="en"><meta charset="utf-8">{REPORT_MARK}{escape(title)}</title>'
        f"<style>{_STYLE}</style><h1>Errors of {escape(title)}</h1>"
        f"{''.join(_section(name, results, page) for name, results in sets.items())}</html>\n"
    )


def shortened(names: Iterable[str], least: int = 1) -> dict[str, str]:
    """For each absolute path among them, as much of its end as tells it from the others."""
    paths = {name: re.split(r"[/\\]+", name.rstrip("/"))[1:] for name in names if _ABSOLUTE.match(name)}
    for depth in itertools.count(least):
        tails = {name: "/".join(parts[-depth:]) for name, parts in paths.items()}
        if len(set(tails.values())) == len(set(map(tuple, paths.values()))):
            break
    return tails


def _section(name: str, results: Results, page: _Page) -> str:
    """Of words, or where the CER leads, of characters."""
    scores = results.scores
    low, high = results.interval
    counted = [(u, u.scores.characters if scores.by_character else u.scores.words) for u in results.utterances]
    ranked = sorted(counted, key=lambda row: (-row[0].scores.wrong_sentences, -row[1].errors, -row[1].rate))
    aligned = [(u, counts, _pairs(u, scores.by_character)) for u, counts in ranked]
    words, wrong = scores.leading, scores.wrong_sentences
    rate, unit = ("CER", "characters") if scores.by_character else ("WER", "words")
    other = "" if scores.by_character else f" CER {scores.characters.rate:.2%}."
    rows = [_utterance(*row, page, results.unseen or frozenset(), scores.by_character) for row in aligned]
    return f"""
<h2>{escape(name)}</h2>
<p><b>{rate} {words.rate:.2%}</b> (95% interval {low:.2%} to {high:.2%}) of {words.reference_length} {unit}:
<span class="sub">{words.substitutions} substituted</span>, <span class="del">{words.deletions} deleted</span>,
<span class="ins">{words.insertions} inserted</span>.{other} {results.note_on_training}</p>
{_on_confidence(results)}{_against_baseline(results)}{_unmatched(results, page)}
<div class="panels">
<div><h3>Commonest confusions</h3>{_confusions(pair for *_, pairs in aligned for pair in pairs)}</div>
<div><h3>{rate} by speaker</h3>{_by_speaker(ranked, page)}</div>
<div><h3>{rate} by duration</h3>{_by_duration(ranked)}
<h3>{rate} of {unit} unseen in training</h3>{_by_training(results)}</div>
</div>
<h3>{wrong} of {scores.sentences} utterances have errors <small>(worst first; the reference is on top)</small></h3>
{"".join(rows[:wrong])}
<details><summary>The {len(aligned) - wrong} without errors</summary>
{"".join(rows[wrong:])}</details>
"""


def _on_confidence(results: Results) -> str:
    if not results.judged[0]:
        return ""
    scores = results.confidence
    quality = (
        ""
        if scores.auc is None
        else f" The confidences have an AUC of {scores.auc:.3f} and an NCE of {scores.nce:.3f}."
    )
    shaded = '<span class="doubtful" style="--doubt:.3">shaded</span>'
    return f"<p>What is written with a confidence below {_SURE} is {shaded}, the darker the less sure.{quality}</p>"


def _against_baseline(results: Results) -> str:
    if (versus := results.comparison) is None:
        return ""
    low, high = versus.interval
    return (
        f"<p><b>{100 * versus.difference:+.2f} points</b> (95% interval {100 * low:+.2f} to {100 * high:+.2f}) against "
        f"the baseline's {versus.baseline:.2%}. The probability of improvement is "
        f"{versus.probability_of_improvement:.3f}.</p>"
    )


def _unmatched(results: Results, page: _Page) -> str:
    lists = {
        "Utterances with no hypothesis, whose words count as deleted": results.missing,
        "Hypotheses that are not in the test set": results.extra,
        "Utterances that the baseline lacks": results.baseline.missing if results.baseline else [],
    }
    return "".join(
        f"<details><summary>{label}: {len(ids)}</summary>{', '.join(escape(page.name(each)) for each in ids)}</details>"
        for label, ids in lists.items()
        if ids
    )


def _by_training(results: Results) -> str:
    if not results.misses:
        return "<small>The training text is not known; data.train=PATH gives it.</small>"
    chart = _chart([(kind, misses.rate, misses.words) for kind, misses in reversed(results.misses.items())])
    return f'{chart}<small>Without insertions. Unseen ones are <span class="new">underlined</span> below.</small>'


def _pairs(utterance: Result, by_character: bool) -> list[Pair]:
    gap = "" if utterance.scores.unspaced_sentences else "\N{OPEN BOX}"
    sides = (utterance.hypothesis.split(), utterance.reference.split())
    return align(*(gap.join(words) if by_character else words for words in sides))


def escape(text: str) -> str:
    return html.escape(one_line(text))


def _kind(wanted: str | None, found: str | None) -> str:
    if wanted is None or found is None:
        return "ins" if wanted is None else "del"
    return "same" if wanted == found else "sub"


def _word(word: str | None, confidence: float = 1.0) -> str:
    shade = f' class="doubtful" style="--doubt:{1 - confidence:.2f}" title="{confidence:.2f}"' * (confidence < _SURE)
    return f"<bdi{shade}>{'&middot;' if word is None else escape(word)}</bdi>"


def _confidences(utterance: Result, by_character: bool) -> Iterator[float]:
    """For each cell of the hypothesis, as `_pairs` makes them."""
    given = iter(utterance.confidences or ())
    for place, word in enumerate(utterance.hypothesis.split()):
        own = [(unit, next(given, 1.0)) for unit in units(word)]
        if by_character:
            yield from [1.0] * (place > 0 and not utterance.scores.unspaced_sentences)
            yield from (confidence for unit, confidence in own for _ in unit)
        else:
            yield min((confidence for _, confidence in own), default=1.0)


def _utterance(
    utterance: Result, words: ErrorCounts, pairs: list[Pair], page: _Page, unseen: frozenset[str], by_character: bool
) -> str:
    confidences = _confidences(utterance, by_character)
    cells = "".join(
        f'<span class="{_kind(wanted, found)}{" unseen" * (wanted in unseen)}">{_word(wanted)}'
        f"{_word(found, 1.0 if found is None else next(confidences, 1.0))}</span>"
        for wanted, found in pairs
    )
    facts = f"{escape(page.name(utterance.id))}, {utterance.duration:.1f} s: {words.errors} / {words.reference_length}"
    # A browser allows only so many players that have loaded.
    player = f'<audio controls preload="none" src="{url}"></audio>' if (url := page.urls.get(id(utterance))) else ""
    return f'<div class="utterance"><div><small>{facts}</small><div class="pairs">{cells}</div></div>{player}</div>\n'


def _confusions(pairs: Iterable[Pair]) -> str:
    rows = "".join(
        f'<tr><td>{_word(pair[0])}<td><span class="{_kind(*pair)}">{_word(pair[1])}</span><td class="number">{count}'
        for pair, count in Counter(pair for pair in pairs if pair[0] != pair[1]).most_common(_CONFUSIONS)
    )
    return f'<table><tr><th>Said<th>Written<th class="number">Times{rows}</table>' if rows else "<p>None.</p>"


def _by_speaker(utterances: list[Counted], page: _Page) -> str:
    groups: defaultdict[str, list[Counted]] = defaultdict(list)
    for row in utterances:
        groups[page.name(row[0].speaker or "unknown")].append(row)
    bars = sorted((_bar(name, group) for name, group in groups.items()), key=lambda bar: -bar[1])
    note = f"<small>The worst {_SPEAKERS} of {len(bars)}.</small>" if len(bars) > _SPEAKERS else ""
    return _chart(bars[:_SPEAKERS]) + note


def _by_duration(utterances: list[Counted]) -> str:
    """In bands of equally many utterances."""
    ordered = sorted(utterances, key=lambda row: row[0].duration)
    places = np.array_split(np.arange(len(ordered)), min(_DURATION_BANDS, len(ordered)))
    bands = [ordered[band[0] : band[-1] + 1] for band in places]
    return _chart([_bar(f"{band[0][0].duration:.1f} to {band[-1][0].duration:.1f} s", band) for band in bands])


def _bar(label: str, utterances: list[Counted]) -> tuple[str, float, int]:
    words = sum(counts.reference_length for _, counts in utterances)
    return label, sum(counts.errors for _, counts in utterances) / max(words, 1), words


def _chart(bars: list[tuple[str, float, int]]) -> str:
    highest = max(rate for _, rate, _ in bars) or 1
    rows = "".join(
        f'<tr><td>{escape(label)}<td class="track"><div class="bar" style="width:{rate / highest:.0%}"></div>'
        f'<td class="number">{rate:.1%} <small>of {words}</small>'
        for label, rate, words in bars
    )
    return f"<table>{rows}</table>"
