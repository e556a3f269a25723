from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import sherpa_onnx
import torch

from asr_app import Recognizer
from asr_app.checkpoint.file import load_checkpoint
from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.searches.greedy import greedy_search
from asr_app.deployment.conformer_graphs import ChunkGraph, EncoderGraph, JoinerGraph
from asr_app.deployment.exporter import export_model
from asr_app.deployment.limits import differences
from asr_app.deployment.token_lists import hotword_vocabulary
from asr_app.errors import UserError
from asr_app.model.config import WAV2VEC2, WHISPER
from tests.factories import micro_checkpoint
from tests.tones import sentence, speak

ONE_SYMBOL = {"kind": "greedy", "max_symbols_per_frame": 1}
SAID = [sentence(words, words) for words in (1, 6, 2, 4)]


def decoded(recognizer, audio, size):
    streams = [recognizer.create_stream() for _ in audio]
    for stream, samples in zip(streams, audio, strict=True):
        stream.accept_waveform(16000, samples)
    if isinstance(recognizer, sherpa_onnx.OfflineRecognizer):
        for first in range(0, len(streams), size):
            recognizer.decode_streams(streams[first : first + size])
        return [stream.result for stream in streams]
    while ready := [stream for stream in streams if recognizer.is_ready(stream)]:
        recognizer.decode_streams(ready[:size])
    return [recognizer.get_result_all(stream) for stream in streams]


def online(files, **options):
    return sherpa_onnx.OnlineRecognizer.from_transducer(*map(str, [files[3], *files[:3]]), feature_dim=20, **options)


def with_a_pause(text):
    """sherpa-onnx decodes whole chunks only."""
    return np.concatenate([speak(text)[0], speak("", seed=1)[0]])


@pytest.mark.parametrize("run", ["tone_model", pytest.param("streaming_tone_model", marks=pytest.mark.slow)])
def test_sherpa_onnx_gives_our_transcripts_singly_and_in_a_batch(request, run, tmp_path):
    folder = request.getfixturevalue(run)
    files = export_model(load_checkpoint(folder), tmp_path)
    assert sorted([*files, tmp_path / "bpe.vocab"]) == sorted(tmp_path.iterdir())
    assert not any(b"site-packages" in file.read_bytes() for file in files)
    audio = [speak(text)[0] for text in SAID]
    ours = Recognizer.load(folder, decoding=ONE_SYMBOL).transcribe(audio, 16000)
    theirs = sherpa_onnx.OfflineRecognizer.from_transducer(*map(str, files), feature_dim=20, model_type="")
    for size in (1, 4):
        assert [result.text.strip() for result in decoded(theirs, audio, size)] == [found.text for found in ours]
    # With one symbol a frame, a word that is written in the last frame loses its end.
    assert [len(found.words) for found in ours] == [len(text.split()) for text in SAID]


@pytest.fixture(scope="module")
def live_int8(streaming_tone_model, tmp_path_factory):
    return export_model(
        load_checkpoint(streaming_tone_model), tmp_path_factory.mktemp("live"), streaming=True, int8=True
    )


def test_the_online_recognizer_hears_what_was_said_in_int8(live_int8):
    assert b"MatMulInteger" in live_int8[0].read_bytes()
    for size in (1, 4):
        assert [result.text.strip() for result in decoded(online(live_int8), [*map(with_a_pause, SAID)], size)] == SAID


def test_sherpa_onnxs_hotwords_are_spelt_in_our_tokens(live_int8, tmp_path):
    (tmp_path / "hotwords.txt").write_text("mi fa :20\n")
    options = {"modeling_unit": "bpe", "bpe_vocab": str(live_int8[0].with_name("bpe.vocab"))}
    options["decoding_method"] = "modified_beam_search"
    plain, biased = (
        decoded(online(live_int8, hotwords_file=file, **options), [with_a_pause("mi mi")], 1)[0].text
        for file in ("", str(tmp_path / "hotwords.txt"))
    )
    assert (plain.strip(), "mi fa" in biased) == ("mi mi", True)


def test_bpes_ranks_become_scores_that_prefer_the_fewest_pieces():
    checkpoint = micro_checkpoint("tokenizer={kind:bpe,vocab_size:30}", texts=["banana bandana cabana"])
    scores = {line.split()[0]: float(line.split()[1]) for line in hotword_vocabulary(checkpoint.tokenizer).splitlines()}
    assert set(scores) == set(checkpoint.tokenizer.pieces()[2:])
    assert min(scores.values()) > 2 * max(scores.values())


@pytest.mark.slow
@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("subsampling", [4, 8])
def test_sherpa_onnxs_tokens_and_times_are_ours(subsampling, streaming, tmp_path):
    sizes = f"model.encoder={{subsampling:{subsampling},chunk_frames:3,left_chunks:1}}"
    checkpoint = micro_checkpoint("model.streaming=true", sizes, "decoding.blank_penalty=-0.3")
    checkpoint.weights["joiner.output.bias"][1] = -100  # sherpa-onnx never writes <unk>.
    files, audio, model = (
        export_model(checkpoint, tmp_path, streaming=streaming),
        speak(SAID[1])[0],
        checkpoint.build_model(torch.float32),
    )
    theirs = (
        online(files) if streaming else sherpa_onnx.OfflineRecognizer.from_transducer(*map(str, files), feature_dim=20)
    )
    (result,) = decoded(theirs, [audio], 1)
    with torch.no_grad():
        heard = model.encode(torch.from_numpy(audio)[None], torch.tensor([len(audio)]))
        ours = greedy_search(model, *heard, DecodingConfig(**ONE_SYMBOL, blank_penalty=-0.3))
    count = len(result.timestamps)
    assert count >= max(ours.tokens.shape[1] - 4, 5)
    assert result.timestamps == pytest.approx((ours.frames[0, :count] / model.frame_rate).tolist(), abs=1e-4)
    assert "".join(result.tokens).split() == checkpoint.tokenizer.decode(ours.tokens[0, :count].tolist()).split()


@pytest.mark.parametrize(
    "sizes", ["subsampling:8,left_chunks:0", "subsampling:2,conv_kernel:0", "layers:3,conv_kernel:1"]
)
@pytest.mark.parametrize("streaming", ["true", "dynamic"])
@torch.no_grad()
def test_the_chunk_graphs_two_states_carry_all_that_a_stream_remembers(sizes, streaming):
    checkpoint = micro_checkpoint(f"model.streaming={streaming}", f"model.encoder={{chunk_frames:2,{sizes}}}")
    graph = ChunkGraph(checkpoint.build_model(torch.float32))
    for found, truth in graph.trials(graph):
        torch.testing.assert_close(found, truth)
    _, attention, convolution, _ = graph.example([0])
    told = graph.metadata()
    assert attention.shape == (told["num_encoder_layers"], told["left_context"], 1, told["encoder_dim"])
    assert convolution.shape[1] == told["cnn_module_kernel"] - 1


@torch.no_grad()
def test_a_model_with_few_frames_gets_fillers_in_which_it_writes_nothing():
    model = micro_checkpoint("model.encoder.subsampling=8").build_model(torch.float32)
    frames, lengths = EncoderGraph(model)(*EncoderGraph(model).example([80]))
    (logits,) = JoinerGraph(model)(frames[0], torch.randn(20, 16))
    assert (lengths.tolist(), logits.softmax(1)[1::2, 0].tolist()) == ([20], [1] * 10)
    assert logits.softmax(1)[::2, 0].max() < 0.9


@pytest.mark.parametrize(
    ("overrides", "phrases"),
    [
        ("model.encoder.subsampling=2", ["token times are wrong", "Divide them by 2", "feature_dim=20"]),
        ("decoding={lm:stored,ctc_weight:0.8}", ["the language model and the CTC head (decoding.ctc_weight=0.8)"]),
        ("decoding.hotwords=[ab]", ["reranks the beam", "stored hotwords"]),
    ],
)
def test_an_export_says_what_differs(overrides, phrases):
    said = " ".join(differences(micro_checkpoint(overrides), "sherpa-onnx", False))
    assert [phrase for phrase in phrases if phrase not in said] == []
    usual = replace(micro_checkpoint("model.features.mel_bins=80"), heads=[])
    assert not list(differences(usual, "sherpa-onnx", False))


@pytest.mark.slow
def test_a_stored_blank_penalty_is_built_into_the_joiner(tmp_path):
    checkpoint = micro_checkpoint("decoding.blank_penalty=1.5")
    joiner = onnxruntime.InferenceSession(export_model(checkpoint, tmp_path)[2], providers=["CPUExecutionProvider"])
    zeros = np.zeros((1, 16), dtype=np.float32)
    logits = joiner.run(None, {"encoder_out": zeros, "decoder_out": zeros})[0][0]
    assert checkpoint.weights["joiner.output.bias"].numpy() - logits == pytest.approx([1.5] + [0] * (len(logits) - 1))


@pytest.mark.parametrize(
    ("override", "reason"),
    [
        ("model.predictor.kind=lstm", "cannot serve an LSTM.*keeps no state"),
        ("model.durations=[0,1,2]", "cannot serve this TDT model"),
        ("model.streaming=false", "streaming=true needs a model that was trained in chunks"),
    ],
)
def test_what_sherpa_onnx_cannot_run_is_refused_with_the_reason(override, reason, tmp_path):
    with pytest.raises(UserError, match=reason):
        export_model(micro_checkpoint(override), tmp_path / "out", streaming=True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("kind", [WHISPER, WAV2VEC2])
def test_a_pretrained_encoder_is_refused_by_name(kind, tmp_path):
    checkpoint = micro_checkpoint()
    with pytest.raises(UserError, match=f"encoder kind '{kind}'"):
        export_model(replace(checkpoint, model=replace(checkpoint.model, encoder_kind=kind)), tmp_path)


@pytest.mark.parametrize(("int8", "drift"), [(False, 0.01), (True, 0.2)])
def test_a_graph_that_differs_from_torch_is_not_written(int8, drift, tmp_path, monkeypatch):
    monkeypatch.setattr("asr_app.deployment.targets.EncoderGraph", JoinerGraph)  # It is traced much sooner.
    write = JoinerGraph.save

    def write_then_drift(graph, *arguments):
        write(graph, *arguments)
        graph.model.joiner.output.bias += drift

    monkeypatch.setattr(JoinerGraph, "save", write_then_drift)
    with pytest.raises(UserError, match=r"encoder.onnx differs from torch"):
        export_model(micro_checkpoint(), tmp_path, int8=int8)
    assert list(tmp_path.iterdir()) == []
