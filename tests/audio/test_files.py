import numpy as np
import pytest
import torch

from asr_app.audio.files import AudioFile, load_audio
from asr_app.errors import UserError
from tests.audio.media import encode, sweep
from tests.corpus.corpora import tone, write_audio


def write(path, samples):
    return encode(path, samples, "aac") if path.suffix == ".m4a" else write_audio(path, samples=samples)


def seconds_of(path):
    samples, rate = AudioFile(path).read()
    return len(samples) / rate


def error_from_tone(samples, seconds):
    """Root mean square, away from the ends, which a resampler fades."""
    return np.sqrt(np.mean((samples.numpy() - tone(seconds))[200:-200] ** 2))


@pytest.mark.parametrize("channels", [1, 2, 6])
@pytest.mark.parametrize(
    ("name", "rate", "subtype"),
    [
        ("a.wav", 8000, "PCM_16"),
        ("a.wav", 11025, "PCM_32"),
        ("a.wav", 44100, "PCM_24"),
        ("a.wav", 48000, "FLOAT"),
        ("a.wav", 16000, "DOUBLE"),
        ("a.flac", 96000, "PCM_24"),
        ("a.sph", 8000, "PCM_16"),
    ],
)
def test_any_rate_depth_and_channels_give_mono_at_the_models_rate(tmp_path, name, rate, subtype, channels):
    samples = np.tile(tone(1, rate)[:, None], channels)
    loaded = load_audio(AudioFile(write_audio(tmp_path / name, rate=rate, samples=samples, subtype=subtype)), 16000)
    assert (loaded.shape, loaded.dtype) == ((16000,), torch.float32)
    assert error_from_tone(loaded, 1) < 1e-3


@pytest.mark.parametrize(
    ("name", "rate", "options"),
    [("a.mp3", 44100, {}), ("a.ogg", 22050, {}), ("a.opus", 48000, {}), ("a.sph", 8000, {"subtype": "ULAW"})],
)
def test_lossy_formats_keep_their_length_and_their_sound(tmp_path, name, rate, options):
    """Long enough for two of Ogg's pages: FFmpeg ends a Vorbis file of one page up to a frame early or late."""
    loaded = load_audio(AudioFile(write_audio(tmp_path / name, rate=rate, samples=tone(9, rate), **options)), 16000)
    assert len(loaded) == 9 * 16000
    assert error_from_tone(loaded, 9) < 0.02  # The tone's own is 0.35.


def test_an_odd_rate_needs_no_huge_filter(tmp_path):
    loaded = load_audio(AudioFile(write_audio(tmp_path / "a.wav", rate=44101, samples=tone(1, 44101))), 16000)
    assert len(loaded) in (16000, 16001)
    assert np.abs(np.fft.rfft(loaded[:16000].numpy())).argmax() == 440


def test_channels_are_averaged_unless_one_is_chosen(tmp_path):
    path = write_audio(tmp_path / "a.wav", samples=np.tile([0.5, -0.25], (100, 1)))
    assert [AudioFile(path, channel=c).read()[0].unique().item() for c in (None, 0, 1)] == [0.125, 0.5, -0.25]


def test_a_segment_is_exactly_its_samples(tmp_path):
    ramp = np.arange(32000, dtype=np.int16)
    samples, _ = AudioFile(write_audio(tmp_path / "a.flac", samples=ramp), 0.5, 0.25).read()
    assert (samples * 32768).tolist() == list(range(8000, 12000))


@pytest.mark.parametrize("regular", [False, True])
@pytest.mark.parametrize("name", ["a.mp3", "a.ogg", "a.opus", "a.flac", "a.wav", "a.sph", "a.m4a"])
def test_a_segment_matches_the_whole_from_its_first_sample(tmp_path, name, regular):
    path = write(tmp_path / name, sweep(6))
    (whole, rate), part = AudioFile(path).read(), AudioFile(path, 4.5, 0.5, regular=regular).read()[0]
    assert (part - whole[rate * 9 // 2 : rate * 5]).abs().max() < 1e-3


def test_the_format_is_known_by_content(tmp_path):
    path = write_audio(tmp_path / "a.flac").rename(tmp_path / "é a.wav")
    assert len(AudioFile(path).read()[0]) == 16000


def test_a_variable_rate_mp3_with_no_length_tag_is_read_to_its_end(tmp_path):
    loud_then_quiet = np.r_[np.random.default_rng(0).uniform(-0.5, 0.5, 16000), np.zeros(64000), tone(1)]
    data = write_audio(tmp_path / "a.mp3", samples=loud_then_quiet).read_bytes()
    (tmp_path / "a.mp3").write_bytes(data[data.index(data[:2], data.index(b"Xing")) :])
    assert len(AudioFile(tmp_path / "a.mp3").read()[0]) / 16000 == pytest.approx(6, abs=0.15)  # The codec's delay.
    assert AudioFile(tmp_path / "a.mp3", 5.3, 0.5).read()[0].std() == pytest.approx(0.35, abs=0.02)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"not audio at all", "cannot be decoded"),
        (b"\0\0\0\x20ftypM4A " + bytes(100), "cannot be decoded"),
        (b"version https://git-lfs", "git lfs pull"),
        (b"NIST_1A\n   1024\nsample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n".ljust(2000), "sph2pipe"),
    ],
)
def test_an_unreadable_file_is_named_with_the_cause(tmp_path, content, message):
    (tmp_path / "a.wav").write_bytes(content)
    with pytest.raises(UserError, match=rf"a\.wav .*{message}"):
        AudioFile(tmp_path / "a.wav").read()


@pytest.mark.parametrize(
    ("name", "codec", "rate", "picture"),
    [
        ("a.m4a", "aac", 16000, False),
        ("a.m4a", "alac", 44100, False),
        ("a.webm", "libopus", 48000, False),
        ("a.mp4", "aac", 44100, True),
        ("a.mkv", "flac", 16000, True),
    ],
)
def test_a_phones_recording_and_the_sound_of_a_video_are_read(tmp_path, name, codec, rate, picture):
    loaded = load_audio(AudioFile(encode(tmp_path / name, tone(1, rate), codec, rate, picture)), 16000)
    assert 16000 <= len(loaded) < 16000 + 1024  # AAC fills its last frame.
    assert error_from_tone(loaded[:14400], 0.9) < 0.02  # An encoder blurs the sudden end.


def test_a_second_sound_track_is_not_passed_over_in_silence(tmp_path, log):
    assert seconds_of(encode(tmp_path / "a.mkv", tone(1), "flac", tracks=2)) == 1
    assert "a.mkv has 2 sound tracks" in log.text


@pytest.mark.parametrize(
    "suffixes",
    [
        *(f"{kind} {kind}" for kind in ("mp3", "ogg", "opus", "wav", "flac", "sph", "aiff", "m4a")),
        *("wav flac", "mp3 wav", "flac mp3", "wav mp3", "ogg opus", "ogg wav"),
    ],
)
def test_files_that_were_joined_end_to_end_are_read_whole(tmp_path, suffixes):
    names = (tmp_path / f"{place}.{suffix}" for place, suffix in enumerate(suffixes.split()))
    parts = [write(name, tone(2, hertz=hertz)) for name, hertz in zip(names, (440, 880), strict=True)]
    (tmp_path / "joined").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert (
        0 <= seconds_of(tmp_path / "joined") - sum(map(seconds_of, parts)) + 1e-9 < 0.2
    )  # MP3 keeps an encoder's delay.
    late = load_audio(AudioFile(tmp_path / "joined", 2.5, 1), 16000)
    assert np.abs(np.fft.rfft(late.numpy())).argmax() == 880


@pytest.mark.parametrize("subtype", ["GSM610", "IMA_ADPCM", "MS_ADPCM", "ALAW"])
def test_a_segment_of_a_telephone_codec_is_that_stretch(tmp_path, subtype):
    path = write_audio(tmp_path / "a.wav", rate=8000, samples=sweep(3, 8000), subtype=subtype)
    assert np.corrcoef(AudioFile(path, 1, 1).read()[0], sweep(3, 8000)[8000:16000])[0, 1] > 0.95


@pytest.mark.parametrize("suffix", [".mp3", ".wav", ".flac", ".ogg"])
@pytest.mark.parametrize(
    "tail", [bytes(5000), b"TAG" + bytes(125), b"ID3\3\0" + np.random.default_rng(0).bytes(3000)], ids=len
)
def test_other_data_after_the_last_frame_changes_nothing(tmp_path, suffix, tail):
    path = write(tmp_path / f"a{suffix}", tone(3))
    path.write_bytes(path.read_bytes() + tail)
    with AudioFile(path).open() as decoder:
        seconds = sum(map(len, decoder.blocks())) / 16000
    assert (seconds, decoder.truncated) == (pytest.approx(3, abs=0.11), False)


@pytest.mark.parametrize(
    "padding", [bytes(1), bytes(5000), bytes(100_000), b"\r\n", np.random.default_rng(0).bytes(300)], ids=len
)
def test_an_mp3_is_found_behind_padding(tmp_path, padding):
    path = write(tmp_path / "a.mp3", tone(3))
    path.write_bytes(padding + path.read_bytes())
    assert seconds_of(path) == pytest.approx(3, abs=0.15)  # Its tag of the codec's delay counts only at the start.


def crashed(path, samples, stated, **options):
    """The header is as it was after the first `stated` samples."""
    early = write_audio(path, samples=samples[:stated], **options).read_bytes()
    whole = write_audio(path, samples=samples, **options).read_bytes()
    expected = AudioFile(path).read()[0]
    path.write_bytes(early + whole[len(early) :])
    return expected


@pytest.mark.parametrize("stated", [4000, 47000])
@pytest.mark.parametrize(
    ("name", "subtype"),
    [*(("a.wav", kind) for kind in ("PCM_16", "PCM_24", "FLOAT", "ULAW")), ("a.aiff", "PCM_16"), ("a.au", "PCM_16")],
)
def test_samples_beyond_a_crashed_recorders_header_are_read(tmp_path, name, subtype, stated):
    expected = crashed(tmp_path / name, np.stack([sweep(3), tone(3)], 1), stated, subtype=subtype)
    assert AudioFile(tmp_path / name).read()[0].equal(expected)
    assert AudioFile(tmp_path / name, 2.5, 0.5).read()[0].equal(expected[40000:])


def test_a_compressed_wav_that_goes_on_past_its_header_is_refused(tmp_path):
    crashed(tmp_path / "a.wav", tone(3), 16000, subtype="IMA_ADPCM")
    with pytest.raises(UserError, match="goes on past the length in its header"):
        AudioFile(tmp_path / "a.wav").read()


def test_a_chunk_after_the_samples_is_no_sound(tmp_path):
    path = write_audio(tmp_path / "a.wav", samples=tone(1)[:15999], subtype="ULAW")  # So a byte of padding comes first.
    path.write_bytes(path.read_bytes() + b"iXML" + (400).to_bytes(4, "little") + b"<a/>" * 100)
    assert len(AudioFile(path).read()[0]) == 15999


@pytest.mark.parametrize("gains", [(1, -1), (-0.8, 1.2), (1, -1, 1, -1)])
def test_channels_in_opposite_phase_do_not_cancel(tmp_path, gains):
    path = write_audio(tmp_path / "a.wav", samples=tone(1)[:, None] * gains)
    assert np.abs(AudioFile(path).read()[0].numpy()) == pytest.approx(np.abs(tone(1)), abs=1e-4)


def test_two_voices_on_two_channels_are_averaged(tmp_path):
    voices = np.stack([tone(1), tone(1, hertz=313)], 1)
    path = write_audio(tmp_path / "a.wav", samples=voices)
    assert AudioFile(path).read()[0].numpy() == pytest.approx(voices.mean(1), abs=1e-4)


@pytest.mark.parametrize("name", ["list.m3u8", "list.wav"])
@pytest.mark.parametrize(
    "listing",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile '{}'\n",
        "[playlist]\nFile1={}\n",
    ],
    ids=["hls", "concat", "pls"],
)
def test_a_playlist_is_refused_though_what_it_names_could_be_read(tmp_path, monkeypatch, name, listing):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text(listing.format(write(tmp_path / "a.mp3", tone(1)).name))
    with pytest.raises(UserError, match="is a playlist"):
        AudioFile(tmp_path / name).read()
