"""What to try: the sizes that suit an amount of speech, and the likely causes of a poor result."""

from collections import Counter
from collections.abc import Iterable

# The least hours, the model, its vocabulary, and the recipe whose batches and schedule go with it.
_SIZES = ((300, "large", 1024, "librispeech_960"), (20, "medium", 500, "librispeech_100"))
_GOOD_WER, _MANY_UNSEEN = 0.1, 0.1
_PRETRAINED = "init_from a model that has heard more (for English, hf://facebook/wav2vec2-base-960h)"


def size_advice(hours: float) -> str | None:
    """None for a corpus that the defaults suit."""
    for least, model, pieces, recipe in _SIZES:
        if hours >= least:
            return (
                f"For {hours:,.0f} hours of speech, model={model} tokenizer.kind=unigram "
                f"tokenizer.vocab_size={pieces} suit a GPU. experiment={recipe} data=files sets those, with batches "
                "and a schedule to match."
            )
    return None


def overfitting_advice(training_loss: float, validation_loss: float, wer: float) -> str | None:
    """Augmentation and CTC put the training loss above the validation loss of a model that generalises."""
    if not (wer > _GOOD_WER and validation_loss > 1.5 * training_loss):
        return None
    return (
        f"The model has overfitted: its loss is {training_loss:.2f} in training, but {validation_loss:.2f} in "
        f"validation. More epochs will not help. Try more speech, {_PRETRAINED}, or the "
        "augmentation and weight decay of experiment=an4 data=files."
    )


def unseen_words_advice(training: Iterable[str], validation: Iterable[str], wer: float, by_words: bool) -> str | None:
    """Of normalised texts. `by_words` is whether the tokenizer's pieces are whole words."""
    if wer <= _GOOD_WER:
        return None
    unseen = Counter(word for text in validation for word in text.split())
    words = unseen.total()
    for text in training:
        for word in text.split():
            unseen.pop(word, None)
    if unseen.total() <= _MANY_UNSEEN * words:
        return None
    examples = ", ".join(word[:30] for word, _ in unseen.most_common(3))
    remedy = "Use tokenizer.kind=char, which can spell them" if by_words else "Add speech that has such words"
    return (
        f"{unseen.total() / words:.0%} of the validation set's words, such as {examples}, are unseen in training. "
        f"{remedy}, {_PRETRAINED}, or list those that matter in decoding.hotwords."
    )
