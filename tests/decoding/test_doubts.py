import pytest
import torch

from asr_app.decoding import doubts
from asr_app.decoding.doubts import Row, Weigher
from asr_app.decoding.hypotheses import Token
from asr_app.text.normalizer import TextNormalizer
from tests.factories import micro_model

PIECES = [b"", b" ", b"a", b"A", b"b", b",", b" b", b" B"]
RIVALS = {1: [2, 3, 4, 6, 7], 2: [1, 4, 6, 7], 6: [1, 2, 3, 4], 4: [1, 2, 3, 6, 7]}
LETTERS, WINDOW = [2, 3, 4], 5


def next_label(logits_at, durations, frame, stop, end):
    """By walking every path. The blank's place has the chance that none comes before `stop`."""
    if frame >= min(stop, end):
        return torch.eye(len(PIECES))[0]
    logits = logits_at(frame)
    chances = logits[: len(PIECES)].softmax(0)
    jumps = zip(durations, logits[len(PIECES) :].softmax(0), strict=True) if durations else [(1, 1.0)]
    later = sum(share * next_label(logits_at, durations, frame + max(jump, 1), stop, end) for jump, share in jumps)
    return chances * (torch.arange(len(PIECES)) > 0) + chances[0] * later


@pytest.mark.parametrize("override", ["model.durations=[]", "model.durations=[0,1,3]", "model.predictor.kind=lstm"])
@torch.no_grad()
def test_doubts_are_those_of_every_path_from_a_tokens_frame(real_device, monkeypatch, override):
    monkeypatch.setattr(doubts, "_TILE_VALUES", 250)
    model = micro_model(override, vocabulary=len(PIECES))[0].eval()
    joiner, durations = model.joiner, model.joiner.durations
    joiner.output.bias[0] += 2
    places = [[(1, 0, 0), (2, 0, 3), (4, 7, 1), (6, 11, 3)], [], [(6, 2, 1)]]
    rows = [[Token(token, frame, jump if durations else None) for token, frame, jump in row] for row in places]
    frames, expected = [torch.randn(count, 16) for count in (12, 1, 4)], []
    for tokens, own in zip(rows, frames, strict=True):
        ids = torch.tensor([[token.id for token in tokens]], dtype=torch.int64)
        cells = joiner(joiner.encoder_projection(own), joiner.predictor_projection(model.predictor(ids))[0, :, None])
        for place, token in enumerate(tokens):
            before, after = (
                next_label(cells[row].__getitem__, durations, first, first + WINDOW, len(own))
                for row, first in ((place, token.frame), (place + 1, token.frame + (token.duration or 0)))
            )
            share = cells[place, token.frame, 1 : len(PIECES)].softmax(0)[token.id - 1]
            expected += [before[[0, *RIVALS[token.id]]].sum(), after[LETTERS].sum(), 1 - share]
    given = [Row(tokens, own.to(real_device)) for tokens, own in zip(rows, frames, strict=True)]
    Weigher(model.to(real_device), PIECES, TextNormalizer())(given, by_ctc=False)
    found = [each for row in rows for t in row for each in (t.doubt, t.doubt_of_ending, t.doubt_among_labels)]
    assert found == pytest.approx(list(map(float, expected)), abs=1e-4)


@torch.no_grad()
def test_a_ctc_letter_that_lasts_does_not_go_on_with_its_word_and_one_that_hardly_comes_is_doubted():
    model = micro_model(vocabulary=len(PIECES))[0].eval()
    model.heads["ctc"] = torch.nn.Identity()
    frames = 30 * torch.eye(len(PIECES))[[2, 2, 0, 1, 4, 0, 0, 0, 0, 0]]
    frames[4, 0] = 30
    tokens = [Token(2, 0), Token(1, 3), Token(4, 4)]
    Weigher(model, PIECES, TextNormalizer())([Row(tokens, frames)], by_ctc=True)
    found = [each for token in tokens for each in (token.doubt, token.doubt_of_ending)]
    assert found == pytest.approx([0, 0, 0, 0.5, 0.5, 0], abs=1e-6)
