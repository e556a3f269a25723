import csv
import gzip
import io
import json
import tempfile
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asr_app.audio.files import AudioFile
from asr_app.corpus.check.problems import ProblemKind
from asr_app.corpus.config import Columns
from asr_app.errors import UserError
from tests.corpus.corpora import read, read_clean, seeded, write_audio, write_manifest, write_text

CSV = 'path,offset,duration,text\nwav/a b.wav,0.5,1.25,"café, s’il vous plaît"\nwav/é.wav,2,1.5,NA\nwav/c.wav,0,3,007\n'
TSV = CSV.replace(",", "\t").replace('"café\t s’il vous plaît"', "café, s’il vous plaît")
ROWS = [("wav/a b.wav", 0.5, 1.25, "café, s’il vous plaît"), ("wav/é.wav", 2, 1.5, "NA"), ("wav/c.wav", 0, 3, "007")]
JSONL = "".join(
    json.dumps(dict(zip(("audio_filepath", "offset", "duration", "text"), row, strict=True)), ensure_ascii=False) + "\n"
    for row in ROWS
)
SAVED = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "nfd": lambda text: unicodedata.normalize("NFD", text).encode(),
    "gzip": lambda text: gzip.compress(text.encode("utf-16")),
    "empty lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "backslashes": lambda text: text.replace("wav/", "wav\\\\" if text[0] == "{" else "wav\\").encode(),
    "padding": lambda text: text.replace("\n", "\0\n").encode() + b"\x1a",
}
TABLES = {
    "semicolons and decimal commas": TSV.replace("\t", ";").replace("0.5", "0,5").replace("1.", "1,"),
    "header case and spaces": CSV.replace("path,offset,duration,text", " File Name , Start,Duration (s),TEXT "),
    "a title": "Recordings, 2024\n,,,\nsep=,\n" + CSV,
    "comments": CSV.replace("NA\n", "NA\n# checked\n# by me, twice\n"),
    "empty rows": CSV.replace("\n", "\n,,,\n"),
    "empty columns": CSV.replace("\n", ",,\n"),
    "a repeated header": CSV.replace("NA\n", "NA\n\ufeffpath,offset,duration,text\n"),
    "a line break in a cell": CSV.replace("s’il vous", "s’il\nvous"),
    "clock times": CSV.replace(",0.5,", ",00:00:00.5,"),
    "pipes": TSV.replace("\t", "|"),
}


def assert_is_the_clean_file(folder, content):
    (folder / "wav").mkdir()
    (folder / "wav" / "é.wav").touch()
    (folder / "manifest").write_bytes(content)
    expected = [(AudioFile(str(folder / path), offset, duration), text) for path, offset, duration, text in ROWS]
    assert [(utterance.audio, utterance.text) for utterance in read_clean(folder / "manifest")] == expected


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("text", [CSV, TSV, JSONL], ids=["csv", "tsv", "jsonl"])
def test_however_a_manifest_was_saved_it_reads_the_same(tmp_path, text, saved):
    assert_is_the_clean_file(tmp_path, SAVED[saved](text))


@pytest.mark.parametrize("name", TABLES)
def test_however_a_table_was_laid_out_it_reads_the_same(tmp_path, name):
    assert_is_the_clean_file(tmp_path, TABLES[name].encode())


@pytest.mark.parametrize("header", ["client_id\tpath\tsentence\tage", "speaker\tpath\ttext\tage"])
def test_stray_quotes_in_a_tsv_are_text(tmp_path, header):
    sentences = ['"Go on, he said.', "null", 'and stop."', '"Yes," she said, "now."', 'a 12" record']
    rows = "".join(f"s\t{number}.mp3\t{sentence}\t\n" for number, sentence in enumerate(sentences))
    assert [u.text for u in read_clean(write_text(tmp_path / "a.tsv", f"{header}\n{rows}"))] == sentences


def test_a_common_voice_folder_gives_each_set_its_table_and_finds_the_clips(tmp_path):
    for name in ("train", "dev", "test", "validated"):
        write_text(tmp_path / f"{name}.tsv", f"client_id\tpath\tsentence_id\tsentence\nab\t{name}.mp3\t1\tHi\n")
        write_audio(tmp_path / "clips" / f"{name}.mp3", 0.1)
    for split, name in (("train", "train"), ("valid", "dev"), ("test", "test")):
        (utterance,) = read_clean(tmp_path, split)
        assert (utterance.audio.path, utterance.speaker) == (str(tmp_path / "clips" / f"{name}.mp3"), "ab")


def test_speechbrain_counts_segments_in_samples(tmp_path):
    text = "ID,duration,wav,start,stop,spk_id,wrd\nu1,1.5,$data_root/a.wav,8000,32000,s1,HELLO\n"
    (utterance,) = read_clean(write_text(tmp_path / "a.csv", text), audio_root="/corpus")
    assert (utterance.id, utterance.audio, utterance.speaker) == ("u1", AudioFile("/corpus/a.wav", 0.5, 1.5), "s1")


def test_a_hugging_face_folder_is_read_through_its_metadata(tmp_path):
    for name in ("train", "test"):
        write_text(tmp_path / name / "metadata.csv", f"file_name,transcription\na.wav,{name}\n")
    (utterance,) = read_clean(tmp_path, "test")
    assert (utterance.audio.path, utterance.text) == (str(tmp_path / "test" / "a.wav"), "test")


def test_json_numbers_keep_their_spelling_and_a_bare_duration_does_not_cut(tmp_path):
    path = write_text(tmp_path / "a.json", '{"audio_filepath": "/a.wav", "text": 1.50, "duration": 2, "id": 7}')
    (utterance,) = read_clean(path)
    assert (utterance.id, utterance.audio, utterance.text, utterance.duration) == ("7", AudioFile("/a.wav"), "1.50", 2)


def test_unusual_columns_are_named_in_the_config(tmp_path):
    path = write_text(tmp_path / "a.csv", "Datei;Satz;text\na.wav;hallo;other\n")
    assert read_clean(path, columns=Columns(audio="datei", text=["words", "Satz"]))[0].text == "hallo"
    with pytest.raises(UserError, match=r"data\.columns\.text=Staz"):
        read(path, columns=Columns(audio="datei", text="Staz"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"path,text,sentence\na.wav,x,y\n", "line 1: both 'text' and 'sentence'.*data.columns.text"),
        (b"path,words spoken\na.wav,x\n", "line 1: none of 'path', 'words spoken' is the text"),
        (b"a.wav,hello\nb.wav,there\n", "no header"),
        (b"path,text\n", "lists no utterances"),
        (b"", "lists no utterances"),
        (b'[\n{"audio_filepath": "a.wav"}\n{}]', "line 3: .*JSON Lines"),
        (b"PK\3\4\0\0", "save it as CSV"),
        (gzip.compress(CSV.encode())[:-12], "damaged gzip"),
        (
            "path,text\na.wav,café\n".encode() + "b.wav,thé\n".encode("cp1252"),
            "line 3: .*as the rest is.*data.encoding",
        ),
        ("path,text\na.wav,příliš žluťoučký kůň".encode("iso8859-2"), "cp1250 as iso8859-2.*data.encoding"),
        (gzip.compress(b"path,text\na.wav," + b"x" * 20_000_000, 1), "line 2: over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_for_certain_is_refused_with_the_cause(tmp_path, content, message):
    (tmp_path / "manifest").write_bytes(content)
    with pytest.raises(UserError, match=f"manifest.*{message}"):
        read(tmp_path / "manifest")


@pytest.mark.parametrize(
    ("encoding", "sentences"),
    [
        ("cp1250", "proszę podać numer|dziękuję za cierpliwość|połączenie zostało zakończone|błędne hasło"),
        ("cp1250", "příliš žluťoučký kůň|děkuji za trpělivost|zadejte své číslo|špatné heslo"),
        ("cp1251", "привет, как дела|спасибо за терпение|неверный пароль"),
        ("koi8-r", "привет, как дела|спасибо за терпение|неверный пароль"),
        ("cp1252", "schöne Grüße aus München|das ist größer"),
        ("cp1252", "mañana será otro día|¿cómo estás?"),
        ("cp1254", "lütfen bekleyiniz|şifreniz yanlış"),
        ("mac-roman", "schöne Grüße aus München|das ist größer"),
        ("cp1253", "καλημέρα σας|ευχαριστώ για την υπομονή σας|λάθος κωδικός"),
        ("cp1254", "yanlış şifre girdiniz|sabrınız için teşekkürler|bağlantı kapatıldı"),
        ("cp1255", "שלום לכולם|תודה על הסבלנות|סיסמה שגויה"),
        ("cp1256", "شكرا على صبركم|كلمة المرور خاطئة|مرحبا بكم"),
        ("cp932", "こんにちは、元気ですか|パスワードが違います"),
        ("gb18030", "谢谢你的耐心等待|密码错误，请重新输入"),
        ("cp949", "기다려 주셔서 감사합니다|비밀번호가 틀렸습니다"),
    ],
    ids=lambda value: value[:9],
)
def test_a_legacy_encoding_is_recognised_and_named_in_the_log(tmp_path, log, encoding, sentences):
    said = sentences.split("|")
    write_text(tmp_path / "a.tsv", "path\ttext\n" + "".join(f"a.wav\t{text}\n" for text in said), encoding)
    for number, text in enumerate(said):
        write_text(tmp_path / "pairs" / f"{number}.txt", text, encoding).with_suffix(".wav").touch()
    assert [[u.text for u in read_clean(tmp_path / name)] for name in ("a.tsv", "pairs")] == [said, said]
    assert "data.encoding" in log.text


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("cp1254", "şifrenizi girin"), ("cp1250", "először"), ("cp1257", "ačiū už kantrybę"), ("cp1252", "très bien")],
)
def test_a_few_words_among_long_paths_give_their_letters_or_a_question(tmp_path, encoding, text):
    path = write_text(tmp_path / "a.csv", f"path,text\n/data/recordings/speaker_one/session/a.wav,{text}\n", encoding)
    try:
        found = read_clean(path)[0].text
    except UserError as error:
        found = str(error)
    assert found == text or "data.encoding" in found


def test_the_encoding_setting_applies_to_files_that_are_not_unicode(tmp_path):
    for encoding in ("cp1251", "utf-8"):
        path = write_text(tmp_path / "a.csv", "path,text\na.wav,привет\n", encoding)
        assert read_clean(path, encoding="cp1251")[0].text == "привет"


@pytest.mark.parametrize(
    ("row", "kind", "message"),
    [
        ("b.wav,0,one, two", ProblemKind.MALFORMED, "double quotes"),
        ('b.wav,"1,250",x', ProblemKind.MALFORMED, "1,250 is ambiguous"),
        ("b.wav,-1,x", ProblemKind.MALFORMED, "number of seconds"),
        ("b.wav,0", ProblemKind.NO_TRANSCRIPT, "no transcript"),
        (",0,x", ProblemKind.NO_AUDIO, "no audio file"),
        ("s3://bucket/b.wav,0,x", ProblemKind.REFUSED, "URL"),
        ("b.wav,0," + "x" * 20_001, ProblemKind.OVER_LIMIT, "20,000 characters"),
        ('{"audio_filepath": "b.wav", "text": "x"', ProblemKind.MALFORMED, "not JSON"),
        ('{"audio_filepath": "b.wav", "text": null}', ProblemKind.NO_TRANSCRIPT, "no transcript"),
        ('{"audio_filepath": "b.wav", "text": ["x"]}', ProblemKind.MALFORMED, "'text' must be"),
        ('{"audio_filepath": "b.wav", "text": "\\ud800"}', ProblemKind.MALFORMED, "surrogate"),
        ('{"a":' * 50_000, ProblemKind.MALFORMED, "nested"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_row_is_named_and_its_neighbours_are_read(tmp_path, row, kind, message):
    first, good = (
        ("", '{"audio_filepath": "a.wav", "text": "x"}') if row[0] == "{" else ("path,start,text", "a.wav,0,x")
    )
    utterances, (problem,) = read(write_text(tmp_path / "m", "\n".join([first, good, row, good])))
    assert (len(utterances), problem.kind, problem.origin) == (2, kind, f"{tmp_path / 'm'}, line 3")
    assert message in problem.detail


_WORDS = st.text(st.characters(categories=("L", "N", "P", "S")) | st.sampled_from("\",;|'\\#{ "), max_size=12)
_TEXTS = st.lists(_WORDS.map(lambda text: unicodedata.normalize("NFC", text).strip()), min_size=1, max_size=5)


@seeded
@given(
    texts=_TEXTS,
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    names=st.permutations(["path", "text", "extra"]),
)
def test_whatever_a_csv_or_json_writer_wrote_is_read_back(texts, delimiter, quoting, encoding, names):
    rows = [{"path": f"{number}.wav", "text": text, "extra": text[::-1]} for number, text in enumerate(texts)]
    writer = csv.DictWriter(table := io.StringIO(), names, delimiter=delimiter, quoting=quoting)
    writer.writeheader()
    writer.writerows(rows)
    with tempfile.TemporaryDirectory() as folder:
        for path in (
            write_text(Path(folder, "a"), table.getvalue(), encoding),
            write_manifest(Path(folder, "b"), rows),
        ):
            assert [(u.id, u.text) for u in read_clean(path)] == [(row["path"], row["text"]) for row in rows]


@seeded
@given(st.lists(st.text('ab" ,', max_size=8), min_size=1, max_size=6), st.sampled_from("\t;"))
def test_no_stray_quote_ever_swallows_a_row(sentences, delimiter):
    lines = [f"path{delimiter}text", *(f"{number}.wav{delimiter}{text}" for number, text in enumerate(sentences))]
    with tempfile.TemporaryDirectory() as folder:
        utterances = read_clean(write_text(Path(folder, "a"), "\n".join(lines)))
    assert [u.text.replace('"', "").strip() for u in utterances] == [s.replace('"', "").strip() for s in sentences]


@seeded
@given(st.sampled_from([CSV, TSV, JSONL]), st.lists(st.tuples(st.integers(0, 300), st.binary(max_size=3)), max_size=4))
def test_damaged_bytes_give_rows_problems_or_a_message_that_names_the_file(text, edits):
    content = bytearray(text.encode())
    for place, junk in edits:
        content[place : place + 1] = junk
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "a")).write_bytes(content)
        try:
            utterances, problems = read(path)
            messages = [row.origin for row in (*utterances, *problems)]
        except UserError as error:
            messages = [str(error)]
    assert messages
    assert all(message.startswith(str(path)) for message in messages)
