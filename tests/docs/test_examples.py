"""Runs the examples of every page, in order, in a directory with the files that they name."""

import re
import shlex
import shutil
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
import tomllib
from typer.main import get_command
from typer.testing import CliRunner

from experiments import TINY_TOML
from manual import PAGES, ROOT, find_inline_tokens, parse_blocks
from photonest import api
from photonest.board.__main__ import _build_parser as build_board_parser
from photonest.cli.main import app
from photonest.experiment.examples import EXAMPLES
from photonest.experiment.load import load_experiment
from photonest.model.serialization import BUNDLE_NAME, save_bundle
from ptu_files import draw_random_tags, encode_t2, write_ptu

pytestmark = pytest.mark.slow

IMPORT_ONLY_BLOCKS = {
    (
        "board-lock.md",
        "From Python",
    ): "needs a board; firmware_tests/ulx3s runs these calls on a simulated one",
    ("clusters.md", "A Dask cluster"): "needs SLURM",
    (
        "driver.md",
        "From Python",
    ): "needs a board; firmware_tests/board runs the same calls on a simulated one",
}
"""Python blocks, by page and heading, of which only the syntax and the imports from photonest are checked."""
QUICK_COMMANDS = {"estimate", "init", "inspect", "plot", "sample"}
"""The others take minutes, wait for a sender or need other tools, so they are only parsed."""
LANGUAGES = {"python", "sh", "toml", "text", "json", "csv", "{eval-rst}", "{include}", "{toctree}"}

parametrize_all_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def parametrize_pages(language):
    pages = [page for page in PAGES if parse_blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def write_mock_build(directory, lifetime_s=None):
    save_bundle(replace(api.load_bundle("tls"), lifetime_s=lifetime_s), Path(directory, BUNDLE_NAME))


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory, delays = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0).exponential(3, (20, 48))
    write_ptu(directory / "run.ptu", encode_t2(draw_random_tags(0, 2000), np.arange(2000) % 2))
    np.save(directory / "records.npy", delays)
    np.savetxt(directory / "delays.csv", 26 * delays.ravel(), header="delay_ns", comments="")
    for name in ("run.csv", "run.h5"):
        api.estimate_file("tls", directory / "records.npy", directory / name)
    write_mock_build(directory / "build/demo")
    np.savetxt(directory / "build/demo/delays.csv", delays.ravel(), header="delay", comments="")
    return directory


@pytest.fixture
def working_directory(input_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(input_directory, tmp_path / "page"))
    return tmp_path / "page"


@pytest.fixture(scope="module")
def parser():
    """The real argument parser, with every command stubbed."""

    def make_stub_command(command):
        command.callback = lambda **options: None
        for subcommand in getattr(command, "commands", {}).values():
            make_stub_command(subcommand)
        return command

    return make_stub_command(get_command(app))


def parse_commands(text):
    """Yield the arguments of each simple command, and whether its line is a compound command."""
    for line in text.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        parts = [
            list(arguments)
            for is_operator, arguments in groupby(lexer, lambda argument: argument[:1] in "|&;<>")
            if not is_operator
        ]
        for arguments in parts:
            while re.match(r"[A-Z_]+=", arguments[0]) and arguments[1:]:
                del arguments[0]
            yield [Path(arguments[0]).name, *arguments[1:]], len(parts) > 1


def assert_make_targets_exist(arguments):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert {argument for argument in arguments[1:] if argument[0] != "-" and "=" not in argument} <= set(
        targets
    )


@parametrize_all_pages
def test_every_block_names_its_language(page):
    blocks = parse_blocks(page)
    assert [block.text for block in blocks if block.language.partition(" ")[0] not in LANGUAGES] == []


@parametrize_pages("python")
def test_python_blocks_run(page, working_directory):
    for name in ("experiment.toml", "paper.toml"):
        (working_directory / name).write_text(TINY_TOML)
    shutil.copytree(ROOT / "tests/datasets/version_1", working_directory / "build/optomech/data/healthy")
    namespace = {
        "delays": np.load("records.npy")[:2],
        "your_time_tagger": lambda: [
            (draw_random_tags(0, 100), False),
            (draw_random_tags(1, 100) + 10**9, True),
        ],
    }
    for block in parse_blocks(page, "python"):
        code = compile(block.text, f"{page.name}, under {block.heading!r}", "exec")
        if (page.name, block.heading) in IMPORT_ONLY_BLOCKS:
            code = "\n".join(re.findall(r"^from photonest.*", block.text, re.MULTILINE))
        exec(code, namespace)


def test_each_import_only_block_exists():
    assert IMPORT_ONLY_BLOCKS.keys() <= {
        (page.name, block.heading) for page in PAGES for block in parse_blocks(page, "python")
    }


@parametrize_pages("toml")
def test_toml_blocks_parse_and_complete_experiments_load(page, tmp_path):
    for block in parse_blocks(page, "toml"):
        if "system" in tomllib.loads(block.text):
            (tmp_path / "experiment.toml").write_text(block.text)
            assert load_experiment(tmp_path / "experiment.toml").apparatus.estimated


@parametrize_pages("sh")
def test_shell_lines_parse_and_quick_ones_run(page, working_directory, parser):
    for arguments, is_compound in parse_commands("".join(block.text for block in parse_blocks(page, "sh"))):
        if arguments[0] == "make":
            assert_make_targets_exist(arguments)
        elif arguments[1:3] == ["-m", "photonest.board"]:
            build_board_parser().parse_args(arguments[3:])
        elif arguments[0] == "python" and arguments[1].endswith(".py"):
            assert (ROOT / arguments[1]).is_file()
        elif arguments[0] == "photonest":
            parser.main(arguments[1:], standalone_mode=False)
            if arguments[1] == "build" and Path(arguments[2]).exists():
                write_mock_build(
                    arguments[arguments.index("-o") + 1], load_experiment(arguments[2]).lifetime_s
                )
            elif arguments[1] == "calibrate" and Path(arguments[2]).exists() and "-o" in arguments:
                shutil.copy(arguments[2], arguments[arguments.index("-o") + 1])
            elif arguments[1] in QUICK_COMMANDS and not is_compound and "--backend" not in arguments:
                result = CliRunner().invoke(app, arguments[1:], catch_exceptions=False)
                assert result.exit_code == 0, (arguments, result.output)


@parametrize_all_pages
def test_inline_commands_exist(page, parser):
    for span in find_inline_tokens(page, "code_inline"):
        arguments = span.content.split()
        if arguments[0] == "make":
            assert_make_targets_exist(arguments)
        elif arguments[0] == "photonest":
            command = parser
            while hasattr(command, "commands") and arguments[1:] and arguments[1][0].islower():
                command = command.commands[arguments.pop(1)]
            options = {
                name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)
            }
            assert {argument for argument in arguments if re.match(r"--?[a-z]", argument)} <= {
                *options,
                "--help",
            }, span.content
        for name in re.findall(r"--example (\w+)", span.content):
            assert name in {*EXAMPLES, "NAME"}
