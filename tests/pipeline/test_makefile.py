"""The Makefile's choice of a torch build, against a mock pip."""

import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PIN = next(line for line in (ROOT / "constraints.txt").read_text().splitlines() if line.startswith("torch=="))
MOCK_PYTHON = """#!/bin/sh
case "$*" in
  *"pip list"*) echo "{installed}" ;;
  *--dry-run*) exit {dry_run_status} ;;
  *) echo "$*" ;;
esac
"""


@pytest.mark.parametrize(
    ("installed", "dry_run_status", "build", "expected_arguments"),
    [
        ("", 0, "cpu", f"{PIN}+cpu"),
        ("", 1, "cpu", f"--index-url mock-index {PIN}+cpu"),
        ("torch==1.0.0+cpu", 0, "cpu", f"{PIN}+cpu"),
        (PIN, 1, "cpu", ""),
        (f"{PIN}+cu130", 1, "cpu", ""),
        ("", 1, "cuda", ""),
    ],
)
def test_cpu_index_is_used_only_if_needed(tmp_path, installed, dry_run_status, build, expected_arguments):
    (tmp_path / "python").write_text(MOCK_PYTHON.format(installed=installed, dry_run_status=dry_run_status))
    (tmp_path / "python").chmod(0o755)
    variables = [f"BIN={tmp_path}", f"TORCH_BUILD={build}", "TORCH_CPU_INDEX=mock-index"]
    command = ["make", "--silent", "--no-print-directory", "install-cpu-torch", *variables]
    output = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    assert output.strip().removeprefix("-m pip install --quiet --no-compile --no-deps ") == expected_arguments
