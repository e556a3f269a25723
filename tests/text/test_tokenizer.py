import io
import unicodedata

import numpy as np
import pytest
import sentencepiece

from asr_app.batching.dataset import BatchDataset, BatchRequest
from asr_app.corpus.config import DataConfig
from asr_app.corpus.splits import load_test_set
from asr_app.errors import UserError
from asr_app.text.hub_tokenizer import from_tokenizer_json
from asr_app.text.normalizer import TextNormalizer
from asr_app.text.tokenizer import BLANK, UNKNOWN, TokenizerConfig, build_tokenizer, count_tokens
from tests.corpus.corpora import write_audio, write_manifest

KINDS = ["unigram", "bpe", "char", "word"]
ANIMALS, VERBS = ("cat", "dog", "owl", "fox"), ("is", "ran", "sat", "ate", "hid")
SENTENCES = [f"the {animal} {verb} here" for animal in ANIMALS for verb in VERBS]


def own_model(path, **options):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES), model_writer=(model := io.BytesIO()), minloglevel=2, vocab_size=60, **options
    )
    path.write_bytes(model.getvalue())
    return build_tokenizer(TokenizerConfig("bpe", 1, str(path)), [])


@pytest.mark.parametrize("kind", KINDS)
def test_twenty_sentences_and_1024_pieces_succeed_and_report_the_real_size(kind, log):
    tokenizer = build_tokenizer(TokenizerConfig(kind, 1024, None), SENTENCES)
    assert len(tokenizer) < 1024
    assert f"of {len(tokenizer)} pieces" in log.text
    assert tokenizer.pieces()[:2] == ["<blk>", "<unk>"]


@pytest.mark.parametrize("kind", KINDS)
def test_accents_jamo_compatibility_characters_and_marks_survive_the_round_trip(kind):
    texts = ["crème brûlée", "ㅋㅋ ㅏ ᄒ 한국어", "ﬁn ㎡ ½ ａｂ ²", "a <unk> b <blk> <s>", "नमस्ते"]
    normalizer = TextNormalizer(tags="keep")
    normalised = [normalizer(unicodedata.normalize("NFD", text)) for text in texts]
    tokenizer = build_tokenizer(TokenizerConfig(kind, 200, None), normalised)
    assert [tokenizer.decode(tokenizer.encode(text)) for text in normalised] == texts
    assert all(BLANK not in tokenizer.encode(text) for text in normalised)


@pytest.mark.parametrize(("kind", "needed"), [("word", 13), ("char", 19), ("bpe", 19), ("unigram", 19)])
def test_too_small_a_vocabulary_names_a_size_that_spells_everything(kind, needed):
    with pytest.raises(UserError, match=f"tokenizer.vocab_size to {needed} "):
        build_tokenizer(TokenizerConfig(kind, needed - 1, None), SENTENCES)
    assert not any(map(build_tokenizer(TokenizerConfig(kind, needed, None), SENTENCES).lacks_pieces_for, SENTENCES))


def test_unk_is_written_as_a_mark_within_its_word(tmp_path):
    vocabulary = {piece: token for token, piece in enumerate(["<unk>", "▁", *"theca", "<blank>"])}
    described = {"model": {"type": "BPE", "vocab": vocabulary, "unk_token": "<unk>"}, "decoder": {"type": "Metaspace"}}
    hub = from_tokenizer_json(described | {"added_tokens": [{"id": 0, "content": "<unk>", "special": True}]}, 8, 7)[0]
    silent = own_model(tmp_path / "own.model", model_type="bpe", unk_surface="")
    for tokenizer in (hub, silent, build_tokenizer(TokenizerConfig("char", 60, None), SENTENCES)):
        assert tokenizer.decode(tokenizer.encode("the ёat cёt")) == f"the {UNKNOWN}at c{UNKNOWN}t"
        assert tokenizer.piece_bytes()[tokenizer.unknown_id] == UNKNOWN.encode()
    words = build_tokenizer(TokenizerConfig("word", 60, None), SENTENCES)
    assert words.decode(words.encode("the yak sat")) == f"the {UNKNOWN} sat"


def test_the_users_own_model_keeps_id_0_for_the_blank(tmp_path):
    tokenizer = own_model(tmp_path / "own.model", model_type="bpe")
    assert len(tokenizer) == 61
    assert tokenizer.decode(tokenizer.encode("the cat sat")) == "the cat sat"
    assert BLANK not in tokenizer.encode("the ẑ")


@pytest.mark.parametrize("content", [b"", b"not a model"])
def test_a_file_that_is_no_model_is_refused(tmp_path, content):
    (tmp_path / "a.model").write_bytes(content)
    with pytest.raises(UserError, match="not a SentencePiece model"):
        build_tokenizer(TokenizerConfig("bpe", 1, str(tmp_path / "a.model")), [])


def test_counting_by_word_agrees_with_encoding(tmp_path):
    tokenizers = [build_tokenizer(TokenizerConfig(kind, 40, None), SENTENCES) for kind in KINDS]
    for options in ({"split_by_whitespace": False}, {"add_dummy_prefix": False}, {"treat_whitespace_as_suffix": True}):
        tokenizers.append(own_model(tmp_path / "own.model", model_type="bpe", **options))
    texts = [*SENTENCES, "", "the ẑ ẑẑ cat", "hide there"]
    for tokenizer in tokenizers:
        assert list(count_tokens(tokenizer, texts)) == [len(tokenizer.encode(text)) for text in texts]


def test_references_pass_through_the_rules_of_the_users_own_model(tmp_path):
    tokenizer = own_model(tmp_path / "own.model", model_type="bpe")  # NFKC is SentencePiece's default.
    assert tokenizer.rewritten("the ｃａｔ ẑ ﬁt") == "the cat ẑ fit"
    rows = [{"audio_filepath": write_audio(tmp_path / "a.wav").name, "text": "The ｃａｔ"}]
    corpus = load_test_set(DataConfig(test=str(write_manifest(tmp_path / "a.jsonl", rows))))
    batch = BatchDataset(corpus, TextNormalizer(), tokenizer, 16000)[BatchRequest(np.array([0]))]
    assert batch.texts == (tokenizer.decode(batch.targets[0].tolist()),) == ("the cat",)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["char", "bpe", "word"])
def test_one_character_in_forty_million_can_be_spelt(kind):
    tokenizer = build_tokenizer(TokenizerConfig(kind, 60, None), [" ".join(SENTENCES)] * 125_000 + ["the ẑ"])
    assert tokenizer.decode(tokenizer.encode("the ẑ")) == "the ẑ"


def test_no_sentence_of_a_script_without_spaces_becomes_a_piece():
    sentences = ["我的密码是三七二九", "明天下午去医院", "请给张先生回电话"]
    for kind in ("bpe", "unigram"):
        assert (
            max(len(piece) for piece in build_tokenizer(TokenizerConfig(kind, 500, None), sentences).pieces()[2:]) <= 3
        )
    with pytest.raises(UserError, match="needs spaces"):
        build_tokenizer(TokenizerConfig("word", 500, None), sentences)
