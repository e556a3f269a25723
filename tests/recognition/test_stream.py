import functools
import gc
import itertools
import sys

import numpy as np
import pytest
import torch

from asr_app import Recognizer, TranscriptionError
from asr_app.audio.resampling import Resampler, resample
from asr_app.checkpoint.file import save_checkpoint
from asr_app.decoding.searches import beam, greedy, prefix_tree
from asr_app.errors import UserError
from tests.factories import micro_checkpoint, micro_model, recipe
from tests.tones import sentence, speak

NEAR = functools.partial(pytest.approx, abs=1e-3)


def pieces(samples, most, seed=0):
    cuts = np.cumsum(np.random.default_rng(seed).integers(0, most + 1, 4 * len(samples) // most + 4))
    return np.split(samples, cuts[cuts < len(samples)])


def streamed(recognizer, parts, rate):
    stream = recognizer.stream()
    return [*(stream.accept(part, rate) for part in parts), stream.finish()]


@pytest.mark.parametrize(
    "overrides",
    [
        ["model.encoder={chunk_frames:4,left_chunks:2,layers:2}"],
        ["model.encoder={chunk_frames:1,left_chunks:0,conv_kernel:7}", "model.predictor.kind=lstm"],
        ["model.encoder={chunk_frames:3,subsampling:8,conv_kernel:0}"],
        ["model.encoder={chunk_frames:5,subsampling:2,conv_kernel:1}", "model.features.sample_rate=22050"],
    ],
)
def test_any_model_streams_what_it_decodes_offline(real_device, overrides, tmp_path):
    checkpoint = micro_checkpoint("model.streaming=true", *overrides)
    checkpoint.weights["joiner.output.bias"][[0, checkpoint.tokenizer.pieces().index("▁")]] -= 0.5
    save_checkpoint(checkpoint, tmp_path / "model.ckpt")
    recognizer = Recognizer.load(tmp_path / "model.ckpt", real_device, "64-true", {"max_symbols_per_frame": 2})
    for count in (1, 90, 2560, 2639, 2641, 2720, 2800, 5119, 17777):
        samples = np.random.default_rng(count).normal(0, 0.1, count)
        (offline,), found = recognizer.transcribe(samples, 16000), streamed(recognizer, pieces(samples, 900), 16000)[-1]
        assert (found.text, found.score) == (offline.text, pytest.approx(offline.score, rel=1e-5))
    assert offline.text


@pytest.mark.parametrize(("rate", "most"), [(16000, 7), (16000, 3000), (16000, 99999), (44100, 5000), (48000, 999)])
def test_text_grows_as_audio_arrives_however_it_is_cut(streaming_tone_model, rate, most):
    recognizer, said = Recognizer.load(streaming_tone_model), "do re re fa mi"
    samples = speak(said, rate)[0]
    *partial, final = streamed(recognizer, pieces(samples, most), rate)
    assert final.text == partial[-1].text == said
    assert all(said.startswith(transcript.text) for transcript in partial)
    assert [word.start for word in final.words] == [w.start for w in recognizer.transcribe(samples, rate)[0].words]


def test_streams_are_independent_and_their_caches_do_not_grow(streaming_tone_model):
    recognizer, said = Recognizer.load(streaming_tone_model), [sentence(20, seed) for seed in (1, 2)]
    streams, held = [recognizer.stream(), recognizer.stream()], set()
    for parts in zip(*(np.array_split(speak(text)[0], 40) for text in said), strict=True):
        for stream, part in zip(streams, parts, strict=True):
            stream.accept(part, 16000)
            held |= {stream.utterances.encoder.state[2].shape[1]}
            assert len(stream.utterances.encoder._held) <= 21 * 160
    assert max(held) == 8
    assert [stream.finish().text for stream in streams] == said


def test_a_streaming_encoder_does_not_look_past_its_chunk():
    model = micro_model("model.streaming=true", "model.encoder={chunk_frames:4,layers:2}")[0].eval()
    features = torch.randn(1, 64, 20).repeat(2, 1, 1)
    features[1, 32:] += 1
    first, second = model.encoder.encode_features(features, torch.tensor([64, 64]))[0]
    assert torch.isclose(first, second, atol=1e-6).all(1).tolist() == [True] * 8 + [False] * 8


@pytest.mark.parametrize("sizes", ["chunk_frames:4,conv_kernel:15", "chunk_frames:3,left_chunks:0,conv_kernel:3"])
@torch.no_grad()
def test_a_dynamic_model_hears_a_file_whole_and_a_stream_as_it_was_trained(sizes):
    encoder = micro_model("model.streaming=dynamic", f"model.encoder={{layers:2,{sizes}}}")[0].eval().encoder
    samples, lengths = 0.1 * torch.randn(1, 17777), torch.tensor([17777])
    encoder.fit_front_end(samples)
    stream, chunks = encoder.open_stream(), []
    stream.push(samples[0], True)
    while stream.is_ready:
        frames, (count,) = encoder.advance_streams([stream])
        chunks.append(frames[0, :count])
    features, counts = encoder.filterbank(samples, lengths)
    trained = encoder.encode_features(encoder.normalization.live(features), counts, encoder.config.chunk_frames)[0]
    torch.testing.assert_close(torch.cat(chunks), trained[0], atol=1e-4, rtol=1e-4)
    changed = torch.cat([samples[:, :-3000], 0.1 * torch.randn(1, 3000)], 1)
    assert not torch.allclose(encoder(samples, lengths)[0][0, 0], encoder(changed, lengths)[0][0, 0])


def test_a_dynamic_model_trains_whole_and_in_chunks_of_several_sizes():
    encoder = micro_model("model.streaming=dynamic", "model.encoder.chunk_frames=4")[0].encoder
    sizes = set()
    encoder.layers[0].register_forward_pre_hook(lambda _, __, options: sizes.add(options["chunk"]), with_kwargs=True)
    for _ in range(40):
        encoder(torch.randn(1, 800), torch.tensor([800]))
    assert sizes == {None, 2, 4, 8}


def test_a_final_word_of_a_greedy_stream_keeps_its_times_and_its_confidence(streaming_tone_model):
    *partial, final = streamed(Recognizer.load(streaming_tone_model), pieces(speak(sentence(12, 5))[0], 2000), 16000)
    sure = [found.words[: len(found.words) - found.pending_words] for found in partial]
    assert all(words == final.words[: len(words)] for words in sure)
    assert len(sure[-1]) >= 10


def test_what_cannot_stream_says_so(streaming_tone_model):
    with pytest.raises(UserError, match="silence_seconds must be a positive number"):
        Recognizer.load(streaming_tone_model).stream(silence_seconds=0)
    with pytest.raises(UserError, match="normalization=global"):
        recipe("model.streaming=true", "model.features.normalization=utterance")


def test_a_stream_refuses_a_bad_piece_and_goes_on(streaming_tone_model):
    stream, (head, tail) = Recognizer.load(streaming_tone_model).stream(), np.array_split(speak("do re mi")[0], 2)
    stream.accept(head, 16000)
    for samples, rate, message in ((tail, 8000, "began at 16000 Hz"), (tail * np.inf, 16000, "not finite")):
        with pytest.raises(UserError, match=message):
            stream.accept(samples, rate)
    stream.accept(tail, 16000)
    assert stream.finish().text == stream.finish().text == "do re mi"
    with pytest.raises(UserError, match="has finished"):
        stream.accept(tail, 16000)


def described(found, score=float):
    return [
        (
            each.text,
            score(each.score),
            [(word.text, word.start, word.end, score(word.confidence)) for word in each.words],
        )
        for each in (found, *found.alternatives)
    ]


def in_a_batch(recognizer, streams, recordings, most):
    """Each stream's results. They get pieces of different lengths, and so start and end at different times."""
    parts = [[*pieces(samples, most, seed), None] for seed, samples in enumerate(recordings)]
    results = {stream: [] for stream in streams}
    for turn in range(max(map(len, parts))):
        given = {stream: own[turn] for stream, own in zip(streams, parts, strict=True) if turn < len(own)}
        for stream, result in zip(given, recognizer.accept(given, 16000), strict=True):
            results[stream].append(result)
    return list(results.values())


@pytest.mark.parametrize(
    ("override", "decoding", "block"),
    [
        ("model.durations=[]", {"kind": "greedy"}, 1),
        ("model.durations=[0,1,5]", {"kind": "greedy"}, 16),
        ("model.predictor.kind=lstm", {"beam_size": 3}, 1),
        ("model.durations=[]", {"beam_size": 4, "ctc_weight": 0.0}, 16),
        ("model.durations=[0,1,5]", {"beam_size": 3}, 1),
    ],
)
def test_streams_in_a_batch_equal_the_offline_search(real_device, monkeypatch, tmp_path, override, decoding, block):
    for module in (beam, greedy, prefix_tree):
        monkeypatch.setattr(module, "steps_per_block", lambda _: block)
    checkpoint = micro_checkpoint("model.streaming=true", "model.encoder.chunk_frames=3", override)
    checkpoint.weights["joiner.output.weight"] *= 4
    save_checkpoint(checkpoint, tmp_path / "model.ckpt")
    (tmp_path / "text.txt").write_text("ab ba\ncab ab")
    options = decoding | {"max_symbols_per_frame": 2, "lm": tmp_path / "text.txt", "blank_penalty": 2.0}
    recognizer = Recognizer.load(tmp_path / "model.ckpt", real_device, "64-true", options)
    hotwords = [(), ["ba c"] if "beam_size" in decoding else (), (), ()]
    recordings = [np.random.default_rng(count).normal(0, 0.1, count) for count in (9000, 12345, 3840, 100)]
    results = in_a_batch(recognizer, [*map(recognizer.stream, hotwords)], recordings, 4000)
    for samples, own, (*partial, final) in zip(recordings, hotwords, results, strict=True):
        assert described(final) == described(recognizer.transcribe(samples, 16000, own)[0], NEAR)
        for found in partial:
            sure = [word.text for word in found.words[: len(found.words) - found.pending_words]]
            assert sure == [word.text for word in final.words[: len(sure)]]
    assert len(results[1][-1].text) > 3


@pytest.mark.parametrize("decoding", ["greedy", "beam"])
def test_silence_ends_an_utterance_however_the_audio_is_cut(streaming_tone_model, decoding):
    recognizer, said = Recognizer.load(streaming_tone_model, decoding=decoding), ["do re", "fa", "mi mi do", "re fa"]
    pause = np.random.default_rng(0).normal(0, 0.002, 20000)
    samples = np.concatenate([pause, pause, *(part for text in said for part in (speak(text)[0], pause))][:-1])
    streams = [recognizer.stream(silence_seconds=1) for _ in "ab"]
    runs = in_a_batch(recognizer, streams, [samples] * 2, 5000)
    whole = recognizer.stream(silence_seconds=1)
    runs.append([whole.accept(samples, 16000), whole.finish()])
    first, *others = ([*(each for found in run for each in found.ended), run[-1]] for run in runs)
    assert [each.text for each in first] == said
    for other in others:
        assert list(map(described, other)) == [described(each, NEAR) for each in first]
    assert first[-1].words[0].start > len(samples) / 16000 - 1.5
    assert {each.pending_words for each in first} == {0}
    pending = {(len(found.words), found.pending_words) for found in runs[0]}
    assert pending >= ({(1, 1), (3, 1)} if decoding == "greedy" else {(1, 1)})


@pytest.mark.parametrize("decoding", ["greedy", "beam"])
def test_length_ends_an_utterance_between_two_words(streaming_tone_model, decoding):
    stream, said = Recognizer.load(streaming_tone_model, decoding=decoding).stream(max_seconds=1.7), sentence(16, 3)
    ended = [*stream.accept(speak(said)[0], 16000).ended, *(last := stream.finish()).ended, last]
    assert " ".join(each.text for each in ended).split() == said.split()
    words = [word for each in ended for word in each.words]
    assert all(before.end <= word.start for before, word in itertools.pairwise(words))
    assert max(each.words[-1].start - each.words[0].start for each in ended if each.words) < 1.7
    assert max(each.score for each in ended) <= 0


def held_by(root, shared):
    """Objects and tensors' bytes."""
    seen, waiting, size = set(map(id, shared)), [root], 0
    while waiting:
        if id(each := waiting.pop()) not in seen and not isinstance(each, type):
            seen.add(id(each))
            size += each.untyped_storage().nbytes() if isinstance(each, torch.Tensor) else sys.getsizeof(each)
            waiting += [] if isinstance(each, torch.Tensor) else gc.get_referents(each)
    return size


@pytest.mark.parametrize("decoding", ["greedy", "beam"])
def test_a_stream_with_endpoints_forgets(streaming_tone_model, decoding):
    recognizer = Recognizer.load(streaming_tone_model, decoding=decoding)
    stream, sizes = recognizer.stream(silence_seconds=0.8, max_seconds=2), []
    samples = np.concatenate([speak(sentence(5, 0))[0], np.random.default_rng(0).normal(0, 0.002, 64000)])[: 24 * 2560]
    for _ in range(6):
        assert stream.accept(samples, 16000).ended
        sizes.append(held_by(stream, [*vars(recognizer).values(), *vars(stream.listener).values()]))
    assert max(sizes[3:]) < 1.1 * max(sizes[:3])


def test_one_bad_piece_in_a_batch_costs_the_other_streams_nothing(streaming_tone_model):
    recognizer, samples = Recognizer.load(streaming_tone_model), speak("do re mi")[0]
    good, bad = recognizer.stream(), recognizer.stream()
    with pytest.raises(TranscriptionError, match=r"input 0: .*not finite") as caught:
        recognizer.accept({bad: samples * np.nan, good: samples}, 16000)
    assert caught.value.results[1].text == "do re mi"
    assert [found.text for found in recognizer.accept({bad: samples, good: None}, 16000)] == ["do re mi"] * 2
    with pytest.raises(UserError, match="this recognizer's own streams"):
        Recognizer.load(streaming_tone_model).accept({bad: samples}, 16000)


@pytest.mark.parametrize("rate", [8000, 11025, 16000, 44100, 44101, 48000])
@pytest.mark.parametrize("count", [1, 50, 9001])
def test_resampling_in_pieces_equals_resampling_at_once(rate, count):
    samples, resampler = torch.randn(count), Resampler(rate, 16000)
    parts = [resampler.accept(torch.from_numpy(part)) for part in pieces(samples.numpy(), 700)]
    torch.testing.assert_close(torch.cat([*parts, resampler.finish()]), resample(samples, rate, 16000))
