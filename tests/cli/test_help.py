import subprocess
import sys
from importlib.metadata import version

import pytest
import typer
from typer.testing import CliRunner

from photonest.cli.help import format_requested_help
from photonest.cli.main import TOPICS, app

COMMANDS = typer.main.get_command(app).commands


def list_modules_after(code, *arguments):
    script = f"import sys\ntry:\n    {code}\nfinally:\n    print(*sys.modules, file=sys.stderr)"
    process = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True
    )
    return process.stderr.split()


def test_the_top_level_help_lists_each_command_once():
    lines = format_requested_help(app, TOPICS, ["--help"]).splitlines()
    first_words = [line.split()[0] for line in lines if line.startswith("  ") and line[2] != " "]
    assert sorted(word for word in first_words if word in COMMANDS) == sorted(COMMANDS)


@pytest.mark.parametrize("arguments", [["live"], ["estimate", "tls", "-o", "x.csv"], ["qgan", "train"]])
def test_a_command_help_names_every_option(arguments):
    command = COMMANDS[arguments[0]]
    command = command.commands[arguments[1]] if hasattr(command, "commands") else command
    help_text = format_requested_help(app, TOPICS, [*arguments, "--help"])
    options = [name for parameter in command.params for name in parameter.opts if name.startswith("--")]
    assert "--channel" in options
    assert [name for name in options if name not in help_text] == []
    assert help_text.index("Reading the input:") < help_text.index("--channel")


@pytest.mark.parametrize("arguments", [["estimate", "tls", "x.npy"], ["estimat", "--help"]])
def test_other_arguments_are_passed_to_typer(arguments):
    assert format_requested_help(app, TOPICS, arguments) is None


def test_help_loads_no_heavy_library():
    modules = list_modules_after("from photonest.cli.main import main; main()", "estimate", "--help")
    assert "typer" in modules
    assert not {"numpy", "pydantic", "rich"} & set(modules)


def test_the_version_option_prints_the_installed_version():
    result = CliRunner().invoke(app, ["--version"])
    assert (result.exit_code, result.output) == (0, f"photonest {version('photonest')}\n")
