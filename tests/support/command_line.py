"""Runs the command `photonest` in the test's own process."""

import sys

import pytest

from photonest.cli.main import main


def run_photonest(monkeypatch, capsys, *arguments):
    """Return the exit status, the standard output and the standard error."""
    monkeypatch.setattr(sys, "argv", ["photonest", *map(str, arguments)])
    with pytest.raises(SystemExit) as exit_info:
        main()
    return exit_info.value.code, *capsys.readouterr()
