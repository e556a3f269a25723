import logging

import pytest


@pytest.fixture(autouse=True)
def cache_home(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder


@pytest.fixture
def log(caplog, monkeypatch):
    """Captures the package's log, even after a command has cut it off from the root logger."""
    monkeypatch.setattr(logging.getLogger("asr_app"), "propagate", True)
    caplog.set_level(logging.INFO, "asr_app")
    return caplog
