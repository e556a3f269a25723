import io

import numpy as np
import pytest
import soundfile

from asr_app.audio.pipes import piped_blocks
from asr_app.errors import UserError

SAMPLES = np.random.default_rng(0).integers(-9000, 9000, 32000).astype(np.int16)


def encoded(format, samples=SAMPLES):
    soundfile.write(file := io.BytesIO(), samples, 16000, format=format, subtype="PCM_16")
    return file.getvalue()


def heard(contents, rate=None):
    blocks = [block[0] for block, _ in piped_blocks(io.BufferedReader(io.BytesIO(contents)), rate)]
    return np.concatenate(blocks) * 32768


def test_a_wav_is_read_past_the_length_in_its_header():
    assert np.array_equal(heard(encoded("WAV", SAMPLES[:1000]) + SAMPLES[1000:].tobytes()), SAMPLES)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
def test_wavs_in_a_row_give_their_samples_and_not_their_tags(subtype):
    soundfile.write(file := io.BytesIO(), SAMPLES[:999] / 32768, 16000, subtype, format="WAV")
    wav, tag = file.getvalue(), b"LIST\x11\0\0\0INFOINAM\x05\0\0\0title\0"
    assert np.array_equal(heard(wav + wav + tag + wav + b"ID3\x03" + b"title" * 9), np.tile(SAMPLES[:999], 3))


@pytest.mark.parametrize("format", ["WAV", "AU", "AIFF", "FLAC", "NIST"])
def test_audio_with_a_header_is_not_taken_for_bare_samples(format):
    assert np.array_equal(heard(encoded(format), 8000), SAMPLES)


def test_a_stream_that_breaks_off_is_not_said_to_lack_a_header():
    with pytest.raises(UserError, match="cut short"):
        heard(encoded("FLAC")[:40000])
