"""What an export does to its folder, whatever the target."""

import os
import signal
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from asr_app import export
from asr_app.checkpoint.file import load_checkpoint
from asr_app.checkpoint.sources import source_files
from asr_app.deployment.exporter import export_model
from asr_app.deployment.graph import MARK, Graph
from asr_app.errors import UserError
from tests.disks import full_after
from tests.factories import micro_checkpoint
from tests.pretrained_models import save_parakeet

TARGETS = ["sherpa-onnx", "onnx-asr", "transformers"]
LAST_FILES = ["tokens.txt", "vocab.txt", "config.json"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    save_parakeet(folder := tmp_path_factory.mktemp("parakeet"), is_tdt=True)
    return folder


@pytest.fixture(scope="module")
def parakeet(source):
    return load_checkpoint(source)


@pytest.fixture(autouse=True)
def untraced(monkeypatch):
    """Tracing takes seconds, and is tested with the clients."""
    monkeypatch.setattr(Graph, "save", lambda graph, path: path.write_bytes(os.urandom(9000) + MARK.encode()))
    monkeypatch.setattr(Graph, "error_of", lambda *_: 0.0)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("target", TARGETS)
def test_no_file_of_another_is_overwritten(parakeet, target, tmp_path):
    export_model(parakeet, tmp_path / "first", target)
    for name in contents(tmp_path / "first"):
        (folder := tmp_path / name).mkdir()
        (folder / name).write_text("made with asr_app, by hand")
        with pytest.raises(UserError, match=f"{name} exists, and would be overwritten"):
            export_model(parakeet, folder, target)
        assert contents(folder) == {name: b"made with asr_app, by hand"}


@pytest.mark.parametrize(("first", "second"), [TARGETS[1:], TARGETS[:0:-1]])
def test_one_target_does_not_take_the_config_of_another(parakeet, first, second, tmp_path):
    export_model(parakeet, tmp_path, first)
    with pytest.raises(UserError, match=r"config\.json exists"):
        export_model(parakeet, tmp_path, second)


def test_an_export_is_not_written_over_itself_as_an_input(parakeet, tmp_path):
    export_model(parakeet, tmp_path, "transformers")
    with pytest.raises(UserError, match="is an input of this command"):
        export_model(load_checkpoint(tmp_path), tmp_path, "transformers", inputs=source_files(tmp_path))


def test_an_earlier_export_is_replaced_with_its_weights(parakeet, tmp_path):
    export_model(parakeet, tmp_path)
    (tmp_path / "encoder.onnx.data").write_text("those of a large graph")
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    files = export_model(parakeet, tmp_path, int8=True)
    assert [file.name for file in files] == ["encoder.onnx", "decoder.onnx", "joiner.onnx", "tokens.txt"]
    assert {*contents(tmp_path)} == {*before} - {"encoder.onnx.data"}
    assert contents(tmp_path)["encoder.onnx"] != before["encoder.onnx"]


def test_onnx_asrs_two_precisions_share_a_folder_unless_their_models_differ(parakeet, tmp_path):
    files = {*export_model(parakeet, tmp_path, "onnx-asr"), *export_model(parakeet, tmp_path, "onnx-asr", int8=True)}
    assert files == {*tmp_path.iterdir()}
    assert len(files) == 6
    other = replace(parakeet, decoding=parakeet.decoding | {"max_symbols_per_frame": 2})
    bias = "joiner.output.bias"
    tuned = replace(parakeet, weights=parakeet.weights | {bias: parakeet.weights[bias] + 1})
    for model in (other, tuned):
        with pytest.raises(UserError, match=r"encoder-model\.int8\.onnx is of another model"):
            export_model(model, tmp_path, "onnx-asr")


def test_what_a_killed_export_left_is_cleared(parakeet, tmp_path):
    (tmp_path / ".model.safetensors.partial").mkdir()
    (tmp_path / ".model.safetensors.partial" / "model.safetensors").write_text("half")
    assert {*export_model(parakeet, tmp_path, "transformers")} == {*tmp_path.iterdir()}


@pytest.mark.parametrize("target", TARGETS)
def test_a_full_disk_leaves_the_earlier_export_and_nothing_else(parakeet, target, tmp_path):
    export_model(parakeet, tmp_path, target)
    before = contents(tmp_path)
    with full_after(5000), pytest.raises(UserError, match=r"cannot be written.*too large"):
        export_model(parakeet, tmp_path, target)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("target", "last"), [*zip(TARGETS, LAST_FILES, strict=True)])
def test_a_stop_among_the_renames_leaves_no_model_to_load_and_can_be_mended(parakeet, target, last, tmp_path):
    files, rename = export_model(parakeet, tmp_path, target), Path.replace
    for stopped_at in files:

        def stop(path, to, stopped_at=stopped_at):
            if to == stopped_at:
                raise KeyboardInterrupt
            return rename(path, to)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Path, "replace", stop)
            with pytest.raises(KeyboardInterrupt):
                export_model(parakeet, tmp_path, target)
        assert last not in contents(tmp_path)
        assert export_model(parakeet, tmp_path, target) == files


def test_the_command_leaves_nothing_when_it_is_terminated(source, tmp_path, monkeypatch):
    monkeypatch.setattr(Graph, "error_of", lambda *_: signal.raise_signal(signal.SIGTERM))
    monkeypatch.setattr(sys, "argv", ["export", f"checkpoint={source}", f"out={tmp_path}", "target=onnx-asr"])
    with pytest.raises(SystemExit, match="130"):
        export.main()
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("target", TARGETS)
def test_a_runs_hotwords_and_paths_stay_behind(parakeet, target, tmp_path, log):
    stored = parakeet.decoding | {"hotwords": ["Zanzibar"], "lm": "stored"}
    knowing = replace(parakeet, decoding=stored, test_set={"test": "secret.jsonl"})
    export_model(knowing, tmp_path, target)
    assert not [name for name, content in contents(tmp_path).items() if b"anzibar" in content or b"secret" in content]
    assert "leaves behind the language model and the stored hotwords" in log.text


@pytest.mark.parametrize(
    ("target", "module", "extra"),
    [("onnx-asr", "onnxscript", "onnx"), ("sherpa-onnx", "onnxruntime", "onnx"), ("transformers", "tokenizers", "pre")],
)
def test_a_missing_extra_names_itself(parakeet, target, module, extra, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=rf"target={target} needs {module}.*pip install '\.\[{extra}"):
        export_model(parakeet, tmp_path / "out", target)
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("target", TARGETS[1:])
def test_our_own_encoder_is_sent_to_the_target_that_takes_it(target, tmp_path):
    with pytest.raises(UserError, match=f"target={target} takes only Parakeet.*use target=sherpa-onnx"):
        export_model(micro_checkpoint(), tmp_path, target)
