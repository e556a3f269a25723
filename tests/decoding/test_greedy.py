import pytest
import torch

from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.searches.greedy import greedy_search
from tests.factories import micro_model


@torch.no_grad()
def frame_by_frame(model, encoded, max_symbols):
    tokens, frames = [], []
    for frame, vector in enumerate(model.joiner.encoder_projection(encoded)):
        for _ in range(max_symbols):
            history = model.predictor(torch.tensor([tokens], dtype=torch.int64, device=vector.device))[0, -1]
            best = int(model.joiner(vector, model.joiner.predictor_projection(history)).argmax())
            if best == 0:
                break
            tokens.append(best)
            frames.append(frame)
    return tokens, frames


@pytest.mark.parametrize("kind", ["stateless", "lstm"])
@pytest.mark.parametrize("max_symbols", [1, 3])
@pytest.mark.parametrize("blank_bias", [0.3, 0.6])
def test_a_batch_decodes_as_each_item_does_frame_by_frame(real_device, kind, max_symbols, blank_bias):
    model = micro_model(f"model.predictor.kind={kind}")[0].eval().to(real_device, torch.float64)
    model.joiner.output.bias.data[0] += blank_bias
    encoded, lengths = torch.randn(5, 70, 16).to(real_device, torch.float64), torch.tensor([70, 1, 16, 17, 48])
    found = greedy_search(model, encoded, lengths, DecodingConfig("greedy", max_symbols))
    assert 0 < found.lengths.sum() < max_symbols * lengths.sum()
    for item, tokens in enumerate(found.token_lists()):
        frames = found.frames[item, : len(tokens)].tolist()
        assert (tokens, frames) == frame_by_frame(model, encoded[item, : lengths[item]], max_symbols)


@pytest.mark.parametrize(("blank_bias", "counts"), [(-1e4, [28, 8]), (1e4, [0, 0])])
def test_decoding_ends_if_the_model_never_or_always_says_blank(blank_bias, counts):
    model = micro_model()[0].eval()
    model.joiner.output.bias.data[0] = blank_bias
    found = greedy_search(model, torch.randn(2, 7, 16), torch.tensor([7, 2]), DecodingConfig("greedy", 4))
    assert found.lengths.tolist() == list(map(len, found.token_lists())) == counts
