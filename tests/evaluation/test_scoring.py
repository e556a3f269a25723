import io
import logging

import pytest
import sentencepiece
import torch

from asr_app.decoding.hypotheses import Hypotheses
from asr_app.errors import UserError
from asr_app.evaluation.config import WerConfig
from asr_app.evaluation.scoring import Scorer, Scores, text_counts
from asr_app.metrics.text import character_edits, word_edits
from asr_app.metrics.tokens import TokenScorer
from asr_app.text.tokenizer import Tokenizer

TEXTS = ["the cat sat", "the café là bas", "a cat in the hat", "語 is a word"]
CPU = torch.device("cpu")


def tokenizer_with(**options):
    model = io.BytesIO()
    options = {"vocab_size": 300, "hard_vocab_limit": False, "minloglevel": 2, "num_threads": 1} | options
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(TEXTS), model_writer=model, **options)
    return Tokenizer(model.getvalue())


@pytest.mark.parametrize(
    "options",
    [
        {"model_type": "bpe", "byte_fallback": True},
        {"model_type": "char", "pad_id": 0, "unk_id": 3},
        {"model_type": "word", "unk_surface": "<unk>"},
        {"model_type": "bpe", "split_by_whitespace": False, "treat_whitespace_as_suffix": True},
    ],
)
def test_scoring_ids_equals_scoring_the_text_that_sentencepiece_decodes(real_device, options):
    tokenizer = tokenizer_with(**options)
    spellings = tokenizer.spellings()
    sequences = [*torch.randint(1, len(tokenizer), (300, 9)).tolist(), [], *map(tokenizer.encode, [*TEXTS, "ü 𝄞€"])]
    if options.get("byte_fallback"):  # Overlong, surrogate, out of range, cut short, a wide space, a word marker.
        raw = [b"\xc0\x80a", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe2\x82a", b"a\xe3\x80\x80b", b"a\xe2\x96\x81b"]
        sequences += [[spellings.index(byte) for byte in data] for data in raw]
    texts = [tokenizer.decode(tokens) for tokens in sequences]
    tokens = torch.nn.utils.rnn.pad_sequence([torch.tensor(ids).long() for ids in sequences], batch_first=True)
    lengths, scorer = torch.tensor(list(map(len, sequences))), TokenScorer(spellings, real_device)
    for references in (texts, texts[1:] + texts[:1]):
        words, characters = scorer.edits(tokens.to(real_device), lengths.to(real_device), references)
        assert torch.equal(words.cpu(), word_edits(texts, references))
        assert torch.equal(characters.cpu(), character_edits(texts, references))


@pytest.mark.parametrize("choice", ["cpu", "auto"])
def test_scores_print_as_kaldis_lines(real_device, choice):
    tokenizer = tokenizer_with(model_type="char")
    tokens = torch.tensor([tokenizer.encode("the cat"), tokenizer.encode("a hat a")], device=real_device)
    hypotheses = Hypotheses(tokens, tokens, torch.zeros(2))
    totals = Scorer(tokenizer, WerConfig(choice), real_device).counts(hypotheses, ["the cat", "a zat"]).sum(0)
    assert str(Scores.from_totals(totals)).splitlines() == [
        "%WER 50.00 [ 2 / 4, 1 ins, 0 del, 1 sub ]",
        "%CER 25.00 [ 3 / 12, 2 ins, 0 del, 1 sub ]",
        "%SER 50.00 [ 1 / 2 ]",
    ]


def test_gpu_scoring_without_a_gpu_is_refused():
    with pytest.raises(UserError, match="wer=gpu needs a GPU"):
        Scorer(tokenizer_with(), WerConfig("gpu"), CPU)


def test_a_tokenizer_that_rewrites_text_makes_gpu_refuse_and_auto_say_so(tmp_path, caplog):
    (tmp_path / "rules.tsv").write_text("61 74\t40\n")
    tokenizer, gpu = tokenizer_with(denormalization_rule_tsv=str(tmp_path / "rules.tsv")), torch.device("cuda", 0)
    assert tokenizer.decode(tokenizer.encode("cat")) == "c@"
    with pytest.raises(UserError, match=r"denormalisation rules.*use wer=cpu"):
        Scorer(tokenizer, WerConfig("gpu"), gpu)
    with caplog.at_level(logging.INFO, "asr_app"):
        Scorer(tokenizer, WerConfig("auto"), gpu)
    assert "scored on the CPU" in caplog.text


def test_ids_and_text_give_the_same_counts_where_spaces_do_not_count(real_device):
    tokenizer = tokenizer_with(model_type="bpe", byte_fallback=True)
    texts, references = ["語 語 a", "สวัส ดี", "a cat", "語 isa word"], ["語語a", "สวัสดี", "acat", "語 is a word"]
    tokens = torch.nn.utils.rnn.pad_sequence([torch.tensor(tokenizer.encode(text)) for text in texts], batch_first=True)
    scorer = Scorer(tokenizer, WerConfig("auto"), real_device)
    scorer._on_device = scorer._device_scorers(tokenizer.spellings())
    tokens = tokens.to(real_device)
    rows = scorer.counts(Hypotheses(tokens, tokens, torch.zeros(4)), references).cpu()
    assert torch.equal(rows, text_counts(texts, references))
    found = [Scores.from_totals(row) for row in rows]
    assert [(each.characters.errors, each.wrong_sentences) for each in found] == [(0, 0), (0, 0), (1, 1), (1, 1)]
