"""Reads wav2vec 2.0, HuBERT, WavLM and MMS, with the CTC head if there is one."""

import difflib
import json
import re
from pathlib import Path
from typing import Any

from asr_app.errors import UserError
from asr_app.model.config import WAV2VEC2
from asr_app.model.encoders.pretrained import import_transformers
from asr_app.model.encoders.wav2vec2 import FAMILY
from asr_app.model.traits import ModelTraits
from asr_app.pretrained.hub import folder_with, folder_with_weights, read_config
from asr_app.pretrained.reading import CtcHead, HubEncoder, load_model, plain_config, reading
from asr_app.text.ctc_vocabulary import CtcVocabulary

# The run's own augmentation masks frames. Dropout within attention would cost the fused kernel.
_UNMASKED: dict[str, Any] = {"mask_time_prob": 0.0, "mask_feature_prob": 0.0, "attention_dropout": 0.0}
_REMEDY = "add init_tokenizer=new to train a new head"


def read_wav2vec2(source: str, with_head: bool, language: str | None) -> HubEncoder:
    transformers = import_transformers()
    family = FAMILY[read_config(source)["model_type"]]
    adapter = _adapter_of(source, language, with_head)
    folder = folder_with_weights(source)
    model, unused = load_model(getattr(transformers, f"{family}Model"), folder, source, **_UNMASKED)
    with_head = with_head and "lm_head.weight" in unused
    if with_head or adapter:
        model, _ = load_model(getattr(transformers, f"{family}ForCTC"), folder, source, **_UNMASKED)
    if adapter:
        folder_with(source, [f"adapter.{adapter}.*"])
        with reading(f"{source}'s adapter for {adapter}"):
            model.load_adapter(adapter)
    with reading(f"{source}'s preprocessor_config.json"):
        extractor = transformers.Wav2Vec2FeatureExtractor.from_pretrained(folder)
    settings = {
        "config": plain_config(model.config),
        "sample_rate": extractor.sampling_rate,
        "normalize": extractor.do_normalize,
    }
    head = _ctc_head(model, folder, source, adapter) if with_head else None
    return HubEncoder(WAV2VEC2, settings, model.base_model.state_dict(), head, ModelTraits(ctc_leads=with_head))


def _adapter_of(source: str, language: str | None, with_head: bool) -> str | None:
    """MMS has an adapter, a head and a vocabulary for each language. Its weights file holds only one language's."""
    vocabularies = _read_json(folder_with(source) / "vocab.json")
    if not (vocabularies and all(isinstance(entry, dict) for entry in vocabularies.values())):
        return None
    if language in vocabularies or (language is None and not with_head):
        return language
    examples = difflib.get_close_matches(language or "", vocabularies, 8, 0.5) or sorted(vocabularies)[:8]
    raise UserError(
        f"{source} has an adapter for each of {len(vocabularies)} languages, and text.language is "
        f"{language or 'not set'}; set it to your language's key in its vocab.json, such as {', '.join(examples)}"
    )


def _ctc_head(model: Any, folder: Path, source: str, adapter: str | None) -> CtcHead:
    if not (folder / "vocab.json").is_file():
        raise UserError(f"{source} has a CTC head, but no vocab.json that names its outputs; {_REMEDY}")
    kind = _read_json(folder / "tokenizer_config.json").get("tokenizer_class", "Wav2Vec2CTCTokenizer")
    if kind not in ("Wav2Vec2CTCTokenizer", "Wav2Vec2Tokenizer"):
        raise UserError(f"{source} writes no letters, as its tokenizer is a {kind}; {_REMEDY}")
    with reading(f"{source}'s tokenizer"):
        tokenizer = import_transformers().Wav2Vec2CTCTokenizer.from_pretrained(folder, target_lang=adapter)
    # The special tokens of the stored language may have other ids in this one.
    names = {index: name for name, index in tokenizer.get_vocab().items()}
    names |= {index: name for name, index in tokenizer.encoder.items()}
    spellings: list[str | None] = []
    for row in range(model.lm_head.out_features):
        name = names.get(row)
        if name == str(tokenizer.word_delimiter_token):
            spellings.append(" ")
        elif name is None or name in tokenizer.all_special_tokens or re.fullmatch(r"<.+>|\[.+\]", name):
            spellings.append(None)
        else:
            spellings.append(name)
    # What the files say of the blank. They may be wrong, so training listens to the head before it believes them.
    padding = tokenizer.encoder.get(str(tokenizer.pad_token), tokenizer.pad_token_id)
    blanks = [row for row in (padding, model.config.pad_token_id) if row in range(len(spellings))]
    if not blanks:
        raise UserError(f"{source} does not say which of its head's outputs is the blank (pad_token_id); {_REMEDY}")
    return CtcHead(CtcVocabulary(spellings, blanks[0]), model.lm_head.weight.detach(), model.lm_head.bias.detach())


def _read_json(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    with reading(str(path)):
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
