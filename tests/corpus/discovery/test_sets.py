"""Where folders or a column name sets, each key takes only its own."""

import pytest

from asr_app.errors import UserError
from tests.corpus.corpora import read, read_clean, write_librispeech, write_manifest, write_text

SPLITS = ("train", "valid", "test")


def texts_by_key(path, splits=SPLITS):
    return [sorted(utterance.text for utterance in read_clean(path, split)) for split in splits]


def pairs(folder, text):
    write_text(folder / "a.txt", text).with_suffix(".wav").touch()


def kaldi(folder, text):
    write_text(folder / "wav.scp", "u /a.wav")
    write_text(folder / "text", f"u {text}")


def metadata(folder, text):
    write_text(folder / "metadata.csv", f"file_name,text\na.wav,{text}\n")


def named_manifest(folder, text):
    write_manifest(folder.with_suffix(".jsonl"), [{"audio_filepath": "/a.wav", "text": text}])


@pytest.mark.parametrize("write", [pairs, kaldi, metadata, named_manifest])
@pytest.mark.parametrize(
    "folders",
    [
        "train dev test",
        "TRAIN Validation Ｅｖａｌ",
        "corpus/v2/train_si284 corpus/v2/dev93 corpus/v2/eval92",
        "train_nodev train_dev test",
        "asr_training/train asr_training/val asr_training/test",
    ],
)
def test_folders_name_sets_at_any_depth(tmp_path, write, folders):
    for folder, split in zip(folders.split(), SPLITS, strict=True):
        write(tmp_path / folder, split)
    assert texts_by_key(tmp_path) == [["train"], ["valid"], ["test"]]


def test_each_language_gives_its_own_set(tmp_path):
    for language in ("de", "fr"):
        for split in ("train", "test"):
            kaldi(tmp_path / language / split, f"{language} {split}")
    assert texts_by_key(tmp_path, ("train", "test")) == [["de train", "fr train"], ["de test", "fr test"]]


def test_the_folder_of_a_download_gives_no_test_set_to_training(tmp_path):
    for name, speaker in (("train-clean-100", 1), ("dev-clean", 2), ("test-clean", 3)):
        write_librispeech(tmp_path / "LibriSpeech", name, [speaker])
        write_text(tmp_path / f"{name}.tar.gz", "")
    assert [{u.speaker for u in read_clean(tmp_path, split)} for split in SPLITS] == [{"1"}, {"2"}, {"3"}]


def test_kaldis_whole_training_set_gives_way_to_the_one_without_the_validation_set(tmp_path):
    for name in ("train", "train_nodev", "train_dev"):
        kaldi(tmp_path / name, name)
    assert texts_by_key(tmp_path, SPLITS[:2]) == [["train_nodev"], ["train_dev"]]


@pytest.mark.parametrize("given", [".", "metadata.csv"])
@pytest.mark.parametrize("above", ["", "data/"])
def test_one_table_over_the_folders_of_several_sets(tmp_path, log, given, above):
    write_text(tmp_path / "metadata.csv", f"file_name,text\n{above}train/a.wav,yes\n{above}test/b.wav,go\n")
    assert texts_by_key(tmp_path / given, ("train", "test")) == [["yes"], ["go"]]
    assert "data.train takes train, and not test" in log.text
    with pytest.raises(UserError, match=r"none is named for data\.valid"):
        read(tmp_path / given, "valid")


def test_a_column_names_sets_as_in_spontaneous_speech(tmp_path):
    rows = "".join(
        f"c\t{n}.mp3\tAsked?\t{text}\t{text}\n" for n, text in enumerate(("train", "dev", "test", "", "other"))
    )
    write_text(tmp_path / "ss-corpus-xx.tsv", f"client_id\taudio_file\tprompt\ttranscription\tsplit\n{rows}")
    write_text(tmp_path / "ss-reported-audios-xx.tsv", "client_id\taudio_file\treason\n")
    write_text(tmp_path / "audios" / "0.mp3", "")
    assert texts_by_key(tmp_path) == [["train"], ["dev"], ["test"]]
    assert read_clean(tmp_path)[0].audio.path == str(tmp_path / "audios" / "0.mp3")


def test_a_manifest_that_is_named_for_a_set_is_taken_whole(tmp_path):
    rows = [{"audio_filepath": f"{folder}/a.wav", "text": folder} for folder in ("train", "dev")]
    assert texts_by_key(write_manifest(tmp_path / "train.jsonl", rows), ["train"]) == [["dev", "train"]]


def test_a_test_folder_beside_unnamed_ones_stays_out_of_training(tmp_path):
    for name in ("ann", "bob", "test"):
        pairs(tmp_path / name, name)
    assert texts_by_key(tmp_path, ("train", "test")) == [["ann", "bob"], ["test"]]
