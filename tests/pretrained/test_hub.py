"""What stands in the way of a pretrained model gets a message. The Hub is a server on the loopback interface."""

import json
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch

from asr_app import Recognizer
from asr_app.errors import UserError
from asr_app.pretrained.families import read_encoder
from asr_app.text.ctc_vocabulary import CtcVocabulary
from tests.pretrained_models import LETTERS, save_wav2vec2
from tests.training.runs import free_port


class NothingHere(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404)
        self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub_at(monkeypatch, tmp_path):
    import huggingface_hub

    def point(port):
        download, own = huggingface_hub.snapshot_download, {"endpoint": f"http://127.0.0.1:{port}", "token": False}
        own["cache_dir"] = tmp_path
        monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *a, **k: download(*a, **k, **own))

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    return point


def test_a_model_that_does_not_exist(hub_at):
    with HTTPServer(("127.0.0.1", 0), NothingHere) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        hub_at(server.server_port)
        try:
            with pytest.raises(UserError, match="hf://some/typo does not exist on the Hugging Face Hub"):
                Recognizer.load("hf://some/typo")
        finally:
            server.shutdown()


def test_no_network_and_no_name(hub_at):
    hub_at(free_port())
    with pytest.raises(UserError, match=r"could not be downloaded.*hf download some/model"):
        read_encoder("hf://some/model", True)
    with pytest.raises(UserError, match="write hf://OWNER/MODEL"):
        read_encoder("hf://a/b/c", True)


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: edit_config(folder, model_type="bert"), "'bert' model, which is not supported.*whisper"),
        (lambda folder: edit_config(folder, num_hidden_layers=4), "lacks 16 of the weights"),
        (lambda folder: edit_config(folder, hidden_size=32), "weights cannot be read"),
        (lambda folder: (folder / "config.json").write_text("{"), "no config.json that can be read"),
        (lambda folder: (folder / "model.safetensors").unlink(), "has no weights"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"version 1"), "weights cannot be read"),
        (lambda folder: edit_config(folder, hidden_size="wide"), "cannot be read.*hidden_size"),
        (
            lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin").write_bytes(b""),
            "cut short",
        ),
        (lambda folder: (folder / "vocab.json").unlink(), "no vocab.json.*init_tokenizer=new"),
    ],
)
def test_a_folder_that_cannot_be_used(tmp_path, damage, message):
    save_wav2vec2(tmp_path)
    damage(tmp_path)
    with pytest.raises(UserError, match=message):
        read_encoder(str(tmp_path), True)


def test_a_model_that_is_no_transducer_and_a_missing_extra(tmp_path, monkeypatch):
    save_wav2vec2(tmp_path)
    with pytest.raises(UserError, match=r"no transducer; adapt it first.*init_from="):
        Recognizer.load(tmp_path)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(UserError, match=r"needs transformers.*\[pretrained\]"):
        read_encoder(str(tmp_path), True)


def test_a_head_is_found_by_its_weights_and_its_blank_by_its_config(tmp_path):
    save_wav2vec2(tmp_path)
    names = ["|", *LETTERS, "<s>", "</s>", "[UNK]", "[PAD]"]
    (tmp_path / "vocab.json").write_text(json.dumps({name: index for index, name in enumerate(names)}))
    for name in ("tokenizer_config.json", "added_tokens.json", "special_tokens_map.json"):
        (tmp_path / name).unlink(missing_ok=True)
    edit_config(tmp_path, architectures=None, pad_token_id=len(names) - 1)
    vocabulary = read_encoder(str(tmp_path), True).head.vocabulary
    assert (vocabulary.spellings, vocabulary.blank) == ([" ", *LETTERS, *[None] * 4], len(names) - 1)


@pytest.mark.parametrize(
    ("letters", "text", "pieces"),
    [("ABß", "abß", "abß"), ("AB", "AB", "AB"), ("abß", "ABß", "ABß"), ("aAb", "ab", "aAb")],
)
def test_a_head_takes_the_letter_case_of_the_text(letters, text, pieces):
    assert CtcVocabulary([None, *letters], 0).pieces(Counter(text)) == {p: row for row, p in enumerate(pieces, 1)}


@pytest.mark.parametrize("family", ["Wav2Vec2", "Hubert", "WavLM"])
def test_a_head_needs_no_tokenizer_config(tmp_path, family):
    save_wav2vec2(tmp_path, family)
    (tmp_path / "tokenizer_config.json").unlink()
    assert read_encoder(str(tmp_path), True).head.vocabulary.spellings == [*[None] * 4, " ", *LETTERS]


def test_mms_gives_the_languages_adapter_head_and_vocabulary_or_asks_for_it(tmp_path):
    from safetensors.torch import save_file
    from transformers import Wav2Vec2ForCTC

    config = save_wav2vec2(tmp_path, is_large=True).config
    config.adapter_attn_dim = 4
    (model := Wav2Vec2ForCTC(config)).save_pretrained(tmp_path)
    french = {name: torch.randn_like(weight) for name, weight in model.state_dict().items() if "adapter" in name}
    french |= {"lm_head.weight": torch.randn(7, 16), "lm_head.bias": torch.randn(7)}
    save_file(french, tmp_path / "adapter.fra.safetensors")
    vocabularies = {"eng": json.loads((tmp_path / "vocab.json").read_text())}
    vocabularies["fra"] = {name: row for row, name in enumerate(["é", "|", "ç", "<s>", "</s>", "<unk>", "<pad>"])}
    (tmp_path / "vocab.json").write_text(json.dumps(vocabularies))

    found, name = read_encoder(str(tmp_path), True, "fra"), "encoder.layers.0.adapter_layer.linear_1.weight"
    assert found.weights[name].equal(french[f"wav2vec2.{name}"])
    assert found.head.weight.equal(french["lm_head.weight"])
    assert (found.head.vocabulary.spellings, found.head.vocabulary.blank) == (["é", " ", "ç", *[None] * 4], 6)
    for language in (None, "fr"):
        with pytest.raises(UserError, match=r"each of 2 languages.*text\.language.*fra"):
            read_encoder(str(tmp_path), True, language)
