import shutil
import zipfile
from pathlib import Path

import pytest
import torch

import asr_app
from asr_app.audio.files import AudioFile, load_audio
from asr_app.checkpoint.file import BEST, FORMAT_VERSION, LAST, load_checkpoint
from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.searches.greedy import greedy_search
from asr_app.errors import UserError

# A run of each format version. These files are never regenerated: users have others like them.
STORED = Path(__file__).parents[1] / "stored_runs"
NEWEST = STORED / f"v{FORMAT_VERSION}"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_format_version_still_gives_its_transcript(version):
    folder = STORED / f"v{version}"
    checkpoint = load_checkpoint(folder / "run")
    model, samples = checkpoint.build_model(torch.float32), load_audio(AudioFile(folder / "speech.flac"), 16000)
    encoded = model.encode(samples[None], torch.tensor([len(samples)]))
    (tokens,) = greedy_search(model, *encoded, DecodingConfig(**checkpoint.decoding)).token_lists()
    assert checkpoint.tokenizer.decode(tokens) == (folder / "speech.txt").read_text().strip()


def test_a_new_checkpoint_is_plain_data_with_no_class_path(tmp_path):
    overrides = (STORED / "v1" / "overrides").read_text().replace("=speech", f"={STORED}/v1/speech").split()
    asr_app.fit(*overrides, "trainer.max_steps=1", "callbacks=early_stopping", f"run_dir={tmp_path}")
    with zipfile.ZipFile(tmp_path / LAST) as archive:
        description = archive.read(next(name for name in archive.namelist() if name.endswith("data.pkl")))
    assert b"early_stopping" in description
    assert not any(name in description for name in (b"asr_app.", b"lightning", b"EarlyStopping", b"Transformer"))
    assert torch.load(tmp_path / LAST, weights_only=True)["format_version"] == FORMAT_VERSION


def test_migrating_version_1_loses_nothing():
    old, new = torch.load(STORED / "v1" / "run" / LAST), load_checkpoint(STORED / "v1" / "run")
    for key in ("weights", "averaged_weights"):
        torch.testing.assert_close(list(getattr(new, key).values()), list(old[key].values()), rtol=0, atol=0)
    assert new.model.encoder_settings.items() >= old["model"]["encoder"].items()
    assert new.training.progress == old["training"]["progress"]
    assert new.training.identity.items() > old["training"]["identity"].items()


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (lambda stored, _: stored | {"format_version": FORMAT_VERSION + 1}, "upgrade asr_app"),
        (lambda stored, _: stored | {"text": {"novelty": 1}}, "novelty.*upgrade asr_app"),
        (lambda stored, _: {"state_dict": stored["weights"]}, "not an asr_app checkpoint"),
        (lambda stored, witness: stored | {"heads": Payload(witness)}, "not plain data, and nothing in it was run"),
    ],
)
def test_newer_foreign_and_executable_files_are_refused(tmp_path, contents, message):
    torch.save(contents(torch.load(NEWEST / "run" / LAST), tmp_path / "ran"), tmp_path / "x.ckpt")
    with pytest.raises(UserError, match=message):
        load_checkpoint(tmp_path / "x.ckpt")
    assert not (tmp_path / "ran").exists()


def test_one_flipped_bit_in_a_weight_is_noticed_and_a_run_falls_back_with_a_warning(tmp_path, caplog):
    run = shutil.copytree(NEWEST / "run", tmp_path / "run")
    data = bytearray((run / LAST).read_bytes())
    data[data.index(load_checkpoint(run).weights["joiner.output.bias"].numpy().tobytes())] ^= 1
    (run / BEST).write_bytes(data)
    with pytest.raises(UserError, match=r"best\.ckpt is damaged"):
        load_checkpoint(run / BEST)
    assert load_checkpoint(run).training is not None
    assert "best.ckpt is damaged" in caplog.text


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda stored: stored["averaged_weights"]["joiner.output.bias"].fill_(torch.nan), "bias is not finite"),
        (lambda stored: stored["model"]["joiner"].update(width=10**10), "do not fit its model"),
        (lambda stored: stored["model"]["encoder_settings"].update(layers=10**7), "layers must be .* below 1000"),
        (lambda stored: stored["model"]["joiner"].update(width=7), "do not fit its model"),
    ],
)
def test_weights_that_are_no_numbers_or_of_other_sizes_are_refused(tmp_path, damage, message):
    damage(stored := torch.load(NEWEST / "run" / LAST, weights_only=True))
    torch.save(stored, tmp_path / "edited.ckpt")
    with pytest.raises(UserError, match=message):
        asr_app.Recognizer.load(tmp_path / "edited.ckpt")


def test_a_loaded_model_does_not_change_with_its_file(tmp_path):
    path = shutil.copy(NEWEST / "run" / LAST, tmp_path / "a.ckpt")
    model = load_checkpoint(path).build_model(torch.float32)
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    torch.testing.assert_close(dict(model.state_dict()), before, rtol=0, atol=0)
