import pytest
import torch

import asr_app
from asr_app import Recognizer
from asr_app.audio.files import load_audio
from asr_app.checkpoint.file import load_checkpoint
from asr_app.corpus.demo import demo_corpus
from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.scorers.base import whole_scores
from asr_app.decoding.search import Search
from asr_app.errors import UserError
from tests.factories import write_manifest
from tests.pretrained_models import save_parakeet


@pytest.fixture(scope="module", params=["rnnt", "tdt"])
def parakeet(request, tmp_path_factory):
    torch.manual_seed(1)
    return (folder := tmp_path_factory.mktemp(request.param)), *save_parakeet(folder, request.param == "tdt")


def their_text(model, processor, clip):
    inputs = processor(clip.numpy(), sampling_rate=16000, return_tensors="pt")
    return processor.batch_decode(model.generate(**inputs, max_new_tokens=999).sequences, skip_special_tokens=True)[0]


def test_greedy_text_equals_transformers_alone_and_in_a_batch(parakeet):
    folder, model, processor = parakeet
    clips = [load_audio(demo_corpus("train")[index].audio, 16000) for index in range(4)]
    clips += [0.1 * torch.randn(count) for count in (4000, 12345, 20000)]
    expected, recognizer = [their_text(model, processor, clip).split() for clip in clips], Recognizer.load(folder)
    assert len({*"".join(word for words in expected for word in words)}) > 3
    assert [found.text.replace("\ufffd", "").split() for found in recognizer.transcribe(clips, 16000)] == expected
    assert [recognizer.transcribe(clip, 16000)[0].text.replace("\ufffd", "").split() for clip in clips] == expected


def test_its_tokens_and_its_cost_equal_transformers(parakeet):
    folder, model, processor = parakeet
    clip, text, checkpoint = 0.1 * torch.randn(16000), "one tone at", load_checkpoint(folder)
    inputs = processor(clip.numpy(), text=text, sampling_rate=16000, return_tensors="pt")
    tokens, ours = torch.tensor([checkpoint.tokenizer.encode(text)]), checkpoint.build_model(torch.float32)
    assert (tokens - 1).tolist() == inputs["labels"].tolist()
    encoded, lengths = ours.encode(clip[None], torch.tensor([len(clip)]))
    cost = ours.joiner.costs(encoded, ours.predictor(tokens), tokens, lengths, torch.tensor([tokens.shape[1]]))
    assert cost.item() / tokens.shape[1] == pytest.approx(model(**inputs).loss.item(), rel=1e-4)


def test_its_capitals_and_punctuation_are_no_errors(parakeet):
    checkpoint = load_checkpoint(parakeet[0])
    assert checkpoint.hypothesis_rules("A tone.") == "a tone"


def test_it_fine_tunes_and_resumes(parakeet, tmp_path):
    data = write_manifest(tmp_path / "data.jsonl", range(3))
    settings = [f"init_from={parakeet[0]}", f"data.train={data}", f"data.valid={data}", f"run_dir={tmp_path / 'run'}"]
    settings += ["precision=32-true", "decoding.beam_size=2", "decoding.max_symbols_per_frame=1", "decoding.lm=null"]
    for epochs in (1, 2):
        asr_app.fit(*settings, f"trainer.max_epochs={epochs}")
    before, after = load_checkpoint(parakeet[0]), load_checkpoint(tmp_path / "run" / "checkpoints" / "last.ckpt")
    weights = after.build_model(torch.float32).state_dict()
    changed = [name for name, weight in before.weights.items() if not weight.equal(weights[name])]
    assert "encoder.pretrained.layers.1.self_attn.q_proj.weight" in changed
    assert not [name for name in changed if "running" in name or "layers.1" not in name]
    assert (after.heads, after.training.progress["epoch"]) == ([], 2)
    with pytest.raises(UserError, match=r"model\.joiner has no effect"):
        asr_app.fit(*settings[:3], f"run_dir={tmp_path / 'other'}", "model.joiner.width=8")


def test_a_hotword_counts_with_its_capitals_and_punctuation(parakeet):
    checkpoint = load_checkpoint(parakeet[0])
    config, tokenizer = DecodingConfig.changed(checkpoint.decoding, {"hotwords": ["Anne"]}), checkpoint.tokenizer
    (scorer,) = Search(checkpoint.build_model(torch.float32), tokenizer, checkpoint.normalizer, config)._scorers
    texts = ("to Anne", "to Anne, at one", "anne", "Annex")
    earned = [whole_scores(scorer, torch.tensor([[tokenizer.encode(text)]])).item() for text in texts]
    assert earned == pytest.approx([1.6, 1.6, 1.6, 0], abs=1e-6)


def test_its_encoder_is_not_copied(parakeet):
    checkpoint, name = load_checkpoint(parakeet[0]), "encoder.pretrained.layers.0.feed_forward1.linear1.weight"
    model = checkpoint.build_model(torch.float32)
    assert model.get_parameter(name).data_ptr() == checkpoint.weights[name].data_ptr()
    assert not any(tensor.is_meta for tensor in [*model.parameters(), *model.buffers()])


@pytest.mark.gpu
def test_a_gpu_gives_the_cpus_text(parakeet):
    clips = [load_audio(demo_corpus("train")[index].audio, 16000) for index in range(4)]
    on_cpu, on_gpu = (
        Recognizer.load(parakeet[0], device, "64-true").transcribe(clips, 16000) for device in ("cpu", "cuda")
    )
    assert [found.text for found in on_gpu] == [found.text for found in on_cpu]
