import sys

import pytest
from hydra.core.global_hydra import GlobalHydra


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs a command's `main` in this process. Returns its status, standard output and standard error."""

    def call(module, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [module.__name__, *map(str, arguments)])
        GlobalHydra.instance().clear()
        try:
            module.main()
            return 0, *capsys.readouterr()
        except SystemExit as stop:
            return stop.code, *capsys.readouterr()

    return call
