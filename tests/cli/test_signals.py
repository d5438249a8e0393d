import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from photonest.writers.read_back import read_blocks

pytestmark = pytest.mark.slow

PHOTONEST = [sys.executable, "-c", "from photonest.cli.main import main; main()"]


def start_run_of_100_windows(arguments):
    """Return a process that has been sent 100 windows, and whose standard input stays open."""
    process = subprocess.Popen(
        [*PHOTONEST, *arguments],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    process.stdin.write(b"delay\n" + b"2.5\n" * (48 * 100 + 7))
    return process


def read_windows(path):
    return [window for block in read_blocks(path) for window in block["window"]]


@pytest.mark.parametrize(
    ("command", "name", "signal_number", "exit_code"),
    [
        ("live", "o.jsonl", signal.SIGINT, 0),
        ("live", "o.h5", signal.SIGKILL, -signal.SIGKILL),
        ("estimate", "o.csv", signal.SIGTERM, 130),
        ("estimate", "o.csv", signal.SIGKILL, -signal.SIGKILL),
    ],
)
def test_a_signal_keeps_every_row_under_the_given_name(tmp_path, command, name, signal_number, exit_code):
    path = tmp_path / name
    arguments = [command, "tls", "-", "-o", path, *["--timeout", "100s"] * (command == "live")]
    with start_run_of_100_windows(arguments) as process:
        deadline = time.monotonic() + 120
        while not (path.exists() and path.stat().st_size and len(read_windows(path)) == 100):
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        process.send_signal(signal_number)
        assert process.wait(30) == exit_code
        assert b"Traceback" not in process.stderr.read()
    np.testing.assert_array_equal(read_windows(path), np.arange(100))
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("command", "signal_number", "is_complete"),
    [
        ("estimate", signal.SIGINT, False),
        ("estimate", signal.SIGKILL, False),
        ("live", signal.SIGKILL, False),
        ("live", signal.SIGTERM, True),
    ],
)
def test_force_replaces_the_earlier_result_only_with_a_complete_one(
    tmp_path, command, signal_number, is_complete
):
    (path := tmp_path / "o.csv").write_text("old")
    partial_path = tmp_path / "o.partial-1.csv"
    arguments = [command, "tls", "-", "-o", path, "--force", *["--timeout", "100s"] * (command == "live")]
    with start_run_of_100_windows(arguments) as process:
        deadline = time.monotonic() + 120
        while not (partial_path.exists() and partial_path.read_text().count("\n") == 101):
            assert path.read_text() == "old"
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        time.sleep(0.2)  # The row count is updated just after the write.
        process.send_signal(signal_number)
        assert (process.wait(30) == 0) == is_complete
        message = process.stderr.read().decode()
    assert (path.read_text() != "old", not partial_path.exists()) == (is_complete, is_complete)
    np.testing.assert_array_equal(read_windows(path if is_complete else partial_path), np.arange(100))
    assert str(partial_path) in message or (command, signal_number) == ("estimate", signal.SIGKILL)


def test_standard_input_is_not_replaced_by_the_output(tmp_path):
    (path := tmp_path / "a.csv").write_text("delay\n" + "1\n" * 48)
    with path.open() as file:
        completed_process = subprocess.run(
            [*PHOTONEST, "estimate", "tls", "-", "-o", path, "--force"], stdin=file, capture_output=True
        )
    assert b"is an input" in completed_process.stderr
    assert path.read_text().startswith("delay")


def test_importing_the_command_loads_no_numerical_library():
    script = "import sys, photonest.cli.main; print(*sys.modules)"
    assert b"numpy" not in subprocess.check_output([sys.executable, "-c", script]).split()
