import ast
import sys
import tarfile
import zipfile
from importlib.metadata import packages_distributions

import pytest
from packaging.utils import canonicalize_name

from experiments import TINY_TOML
from ptu_files import draw_random_tags, encode_t2, write_ptu

ROOTS = ("app", "research", "hls", "quantize", "train", "host")
OPTIONAL_IMPORTS = {
    "distributed": "the extra cluster",
    "mlflow": "the extra tracking",
    "pymc": "the extra peers",
    "pytensor": "the extra peers",
    "sbi": "the extra peers",
    "serial": "the extra ulx3s",
    "pynq": "a board",
    "pandas": "Estimates.to_pandas",
    "tomllib": "Python 3.11",
    "typing_extensions": "a type checker",
}


def read_sources(clone):
    """Each source file's content, by its name in the package."""
    return {
        path.relative_to(clone / root).as_posix(): path.read_bytes()
        for root in ROOTS
        for path in (clone / root).rglob("*")
        if path.is_file()
    }


def test_the_wheel_contains_every_source_file_and_nothing_else(clone, wheel):
    with zipfile.ZipFile(wheel) as archive:
        wheel_files = {name: archive.read(name) for name in archive.namelist() if ".dist-info/" not in name}
    assert wheel_files == read_sources(clone)
    assert {"photonest/py.typed", "photonest/__init__.pyi"} <= wheel_files.keys()
    assert {"photonest/board/example.ipynb", "photonest/model/shipped/tls.photonest"} <= wheel_files.keys()


def test_the_source_archive_contains_no_ignored_file(sdist):
    with tarfile.open(sdist) as archive:
        top_level_names = {name.split("/")[1] for name in archive.getnames()}
    files = {".gitignore", "CHANGELOG.md", "LICENSE", "PKG-INFO", "README.md"}
    assert top_level_names == {*ROOTS, *files, "constraints.txt", "pyproject.toml"}


def test_a_git_url_installs_the_same_files(clone, from_git):
    expected = read_sources(clone)
    assert {name: (from_git.site / name).read_bytes() for name in expected} == expected
    from_git.run_photonest("init")
    assert "[system]" in (from_git.directory / "experiment.toml").read_text()


def test_the_plain_install_inspects_and_estimates_with_no_torch(plain):
    script = "import importlib.util as u; print([n for n in ('numpy', 'scipy', 'torch') if u.find_spec(n)])"
    assert plain.run_python(script) == "['numpy', 'scipy']"
    write_ptu(plain.directory / "run.ptu", encode_t2(draw_random_tags(0, 4801)))
    assert " 4801 " in plain.run_photonest("inspect", "run.ptu").stdout
    rows = plain.run_photonest("estimate", "tls", "run.ptu", "--lifetime", "26ns").stdout.splitlines()
    assert (rows[0].split(",")[:3], len(rows)) == (["window", "time_s", "delta"], 101)


def test_the_plain_install_names_the_extra_that_a_build_needs(plain):
    plain.run_photonest("init", "ion.toml", "--example", "shelving")
    assert (plain.directory / "three_level.py").is_file()
    [message] = plain.run_photonest("build", "ion.toml", "-o", "out", exit_code=1).stderr.splitlines()
    assert 'pip install -c constraints.txt ".[toolchain]"' in message
    assert not (plain.directory / "out").exists()
    script = "import photonest\ntry: photonest.build\nexcept photonest.PhotonestError as error: print(error)"
    assert '".[toolchain]"' in plain.run_python(script)


def test_every_imported_package_is_declared(clone, toolchain):
    imported = set()
    for name, content in read_sources(clone).items():
        for node in ast.walk(ast.parse(content)) if name.endswith(".py") else ():
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.split(".")[0])
    declared = {
        canonicalize_name(requirement.name)
        for requirement in toolchain.get_declared_requirements("toolchain")
    }
    providers = packages_distributions()
    undeclared = {
        name
        for name in imported - {"photonest", *sys.stdlib_module_names, *OPTIONAL_IMPORTS}
        if not declared & set(map(canonicalize_name, providers.get(name, [name])))
    }
    assert "torch" in imported
    assert not undeclared


@pytest.mark.parametrize("name", ["plain", "from_git", "toolchain"])
def test_no_environment_imports_from_the_checkout(name, request):
    environment = request.getfixturevalue(name)
    package_path = environment.run_python("import photonest; print(*photonest.__path__, sep='\\n')")
    assert package_path.splitlines() == [str(environment.site / "photonest")]
    assert not (environment.site / "photonest").is_symlink()


def test_the_toolchain_builds(toolchain):
    (toolchain.directory / "tiny.toml").write_text(TINY_TOML)
    assert (
        "Mismatches  0 on"
        in toolchain.run_photonest("build", "tiny.toml", "-o", "out", "--allow-unusable").stdout
    )
    for name in ("model.photonest", "firmware/build_prj.tcl", "rtl/photonest_top.v", "report.html"):
        assert (toolchain.directory / "out" / name).stat().st_size
