"""Builds the packages from a copy of the tree, and installs them in environments outside the checkout."""

import os
import shutil
import subprocess
import sys
import venv
from importlib.metadata import PathDistribution, distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
IGNORED_FILES = ("build/demo/model.onnx", ".eda/bin/yosys", "docs/figure.png", "run.csv")


def run_command(*command, cwd, exit_code=0):
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_"))
    }
    process = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert process.returncode == exit_code, process.stdout + process.stderr
    return process


def get_requirements(requirements, extras):
    """The requirements that apply here, with these extras."""
    return [
        requirement
        for requirement in map(Requirement, requirements or [])
        if not requirement.marker
        or any(requirement.marker.evaluate({"extra": extra}) for extra in ("", *extras))
    ]


class Environment:
    def __init__(self, directory):
        venv.create(directory / "venv", symlinks=True)
        self.directory, self.bin_directory = directory, directory / "venv/bin"
        [self.site] = directory.glob("venv/lib/python*/site-packages")

    def install(self, *arguments):
        pip = [sys.executable, "-m", "pip", "--python", self.bin_directory / "python"]
        run_command(*pip, "install", "--quiet", "--no-compile", *arguments, cwd=self.directory)
        return self

    def get_declared_requirements(self, *extras):
        [metadata_path] = self.site.glob("photonest-*.dist-info")
        return get_requirements(PathDistribution(metadata_path).requires, extras)

    def link_dependencies(self, *extras):
        """Link in what pip would install for these extras, and nothing else. Torch takes minutes to copy."""
        pending, visited = self.get_declared_requirements(*extras), set()
        while pending:
            requirement = pending.pop()
            dependency = distribution(requirement.name)
            assert requirement.specifier.contains(dependency.version, prereleases=True), requirement
            if (key := (canonicalize_name(requirement.name), frozenset(requirement.extras))) in visited:
                continue
            visited.add(key)
            pending += get_requirements(dependency.requires, requirement.extras)
            for name in {file.parts[0] for file in dependency.files} - {"..", "__pycache__"}:
                if not (self.site / name).exists():
                    (self.site / name).symlink_to(dependency.locate_file(name))
        return self

    def run_photonest(self, *arguments, exit_code=0):
        return run_command(
            self.bin_directory / "photonest", *arguments, cwd=self.directory, exit_code=exit_code
        )

    def run_python(self, code):
        return run_command(self.bin_directory / "python", "-c", code, cwd=self.directory).stdout.strip()


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    """A copy of the working tree, committed or not, plus files that git ignores."""
    directory = tmp_path_factory.mktemp("clone")
    file_names = run_command(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT
    ).stdout
    for name in file_names.split("\0"):
        if (ROOT / name).is_file():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name)
    git_options = [
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    ]
    for command in (["init"], ["add", "."], ["commit", "--message", "The tree under test"]):
        run_command("git", *git_options, *command, cwd=directory)
    for name in IGNORED_FILES:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text("ignored")
    return directory


@pytest.fixture(scope="session")
def sdist(clone, tmp_path_factory):
    directory = tmp_path_factory.mktemp("sdist")
    run_command(
        sys.executable, "-m", "hatchling", "build", "--target", "sdist", "--directory", directory, cwd=clone
    )
    [archive_path] = directory.iterdir()
    return archive_path


@pytest.fixture(scope="session")
def wheel(sdist, tmp_path_factory):
    """Built from the source archive, so that a file missing from either archive fails a test."""
    directory = tmp_path_factory.mktemp("wheel")
    run_command(
        sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", sdist, cwd=directory
    )
    [archive_path] = directory.iterdir()
    return archive_path


@pytest.fixture(scope="session")
def plain(wheel, tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("plain")).install(wheel)


@pytest.fixture(scope="session")
def from_git(clone, tmp_path_factory):
    return (
        Environment(tmp_path_factory.mktemp("git"))
        .install("--no-deps", f"git+{clone.as_uri()}")
        .link_dependencies()
    )


@pytest.fixture(scope="session")
def toolchain(wheel, tmp_path_factory):
    return (
        Environment(tmp_path_factory.mktemp("toolchain"))
        .install("--no-deps", wheel)
        .link_dependencies("toolchain")
    )
