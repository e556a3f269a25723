"""The TDT loss in plain fp64 torch, from the blank's (T, U+1), labels' (T, U) and durations' (T, U+1, D) scores."""

from dataclasses import dataclass

import torch
from torch.nn.functional import pad

from tests.loss.oracle import IMPOSSIBLE, Problem


def cost_by_frames(blanks, labels, takes, durations):
    frames, columns = blanks.shape
    nothing = blanks.new_full((columns,), IMPOSSIBLE)
    by_blank, by_label = [[nothing] for _ in range(frames + 1)], [[] for _ in range(frames + 1)]
    by_blank[0].append(pad(nothing[1:], (1, 0)))
    for t, (blank, label, take) in enumerate(zip(blanks, labels, takes, strict=True)):
        alpha = torch.stack(by_blank[t] + by_label[t]).logsumexp(0)
        if 0 in durations:
            # Climbs within the frame, by doubling. A running sum's gradient would cancel in unlikely cells.
            climb, reach = label + take[:-1, durations.index(0)], 1
            while reach < columns:
                alpha = torch.cat([alpha[:reach], alpha[reach:].logaddexp(alpha[:-reach] + climb)])
                climb, reach = climb[:-reach] + climb[reach:], 2 * reach
        for duration, leaving in zip(durations, alpha + take.T, strict=True):
            if 0 < duration <= frames - t:
                by_blank[t + duration].append(leaving + blank)
                by_label[t + duration].append(pad(leaving[:-1] + label, (1, 0), value=IMPOSSIBLE))
    return -torch.stack(by_blank[frames])[:, -1].logsumexp(0)


def cost_by_enumeration(blanks, labels, takes, durations):
    """By listing every path. It copes with impossible moves."""
    frames, count = labels.shape

    def paths(t, u, score):
        for choice, duration in enumerate(durations):
            leaving = score + takes[t, u, choice]
            if duration and (t + duration, u) == (frames, count):
                yield leaving + blanks[t, u]
            if duration and t + duration < frames:
                yield from paths(t + duration, u, leaving + blanks[t, u])
            if u < count and t + duration < frames:
                yield from paths(t + duration, u + 1, leaving + labels[t, u])

    return -torch.stack(list(paths(0, 0, 0))).logsumexp(0)


def costs(logits, targets, frames, counts, durations, blank=0, sigma=0.0, solve=cost_by_frames):
    results = []
    for item, t, u in zip(logits, frames.tolist(), counts.tolist(), strict=True):
        scores = item[:t, : u + 1].double().clamp(min=IMPOSSIBLE)
        tokens, takes = (part.log_softmax(2) for part in scores.tensor_split([-len(durations)], 2))
        labels = tokens[:, torch.arange(u), targets[len(results), :u].long()]
        results.append(solve(tokens[..., blank] - sigma, labels - sigma, takes, list(durations)))
    return torch.stack(results)


@dataclass
class TdtProblem(Problem):
    durations: tuple = ()

    @classmethod
    def random(cls, frames, counts, vocabulary, dtype=torch.float32, durations=(0, 1, 2, 3, 4), blank=0, spread=2.0):
        tokens = Problem.random(frames, counts, vocabulary, dtype, blank, spread)
        takes = (spread * torch.randn(*tokens.logits.shape[:3], len(durations))).to(dtype)
        return cls(torch.cat([tokens.logits, takes], 3), *tokens.indices, durations)

    def _costs(self, logits, **options):
        return costs(logits, *self.indices, self.durations, **options)
