"""What scripts/check_gpu.sh says when it cannot check."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "scripts" / "check_gpu.sh"


@pytest.mark.parametrize(
    ("stage", "message"), [("kernel", "there is no stage 'kernel'"), ("loss", "torch sees no GPU")]
)
def test_it_fails_and_claims_nothing(stage, message):
    environment = os.environ | {"PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": "", "DEVICE": "cuda"}
    result = subprocess.run([SCRIPT, stage], capture_output=True, text=True, env=environment)
    assert (result.returncode, result.stdout, message in result.stderr) == (1, "", True)


@pytest.mark.parametrize(("body", "status"), [("pass", 0), ("pytest.skip()", 1)])
def test_a_skipped_test_fails_its_stage_though_the_sanitizer_has_the_last_word(body, status, tmp_path):
    tree = tmp_path / "build" / "check_gpu" / "tree"
    for folder in ("loss", "metrics", "compat", "native"):
        (tree / "tests" / folder).mkdir(parents=True)
    (tree / "tests" / "loss" / "test_ctc.py").write_text(f"import pytest\n@pytest.mark.gpu\ndef test_it(): {body}")
    (tmp_path / "scripts").mkdir()
    sanitizer = tmp_path / "scripts" / "compute-sanitizer"
    sanitizer.write_text('#!/bin/sh\nshift 6\n"$@" && echo "========= ERROR SUMMARY: 0 errors"')
    sanitizer.chmod(0o755)
    environment = os.environ | {"PYTHON": sys.executable, "DEVICE": "cuda", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    environment["PATH"] = f"{sanitizer.parent}:{environment['PATH']}"
    command = [shutil.copy(SCRIPT, sanitizer.parent), "--inside", "synccheck"]
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.stdout.endswith("0 errors\n")
    assert (result.returncode, "were skipped" in result.stderr) == (status, bool(status))
