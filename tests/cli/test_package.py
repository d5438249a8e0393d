"""The public names of `import photonest`, the plug-in registries, and the error for a missing extra."""

import inspect
import pkgutil
import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest

import photonest
from photonest import api
from photonest.experiment.examples import EXAMPLES
from photonest.live.registry import SOURCE_PLUGINS
from photonest.streaming.backends import BACKEND_PLUGINS
from photonest.support.extras import require_extra

DOCUMENTED_NAMES = {"Bundle", "Estimates", "Estimator", "LiveRun", "Status", "build", "estimate_file", "tune"}


def run_python(script, *arguments):
    return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("name", photonest.__all__)
def test_a_public_name_is_the_same_object_in_both_modules(name):
    value = getattr(photonest, name)
    assert callable(value) and value.__name__ == name
    assert getattr(api, name) is value


def test_dir_lists_the_public_names_and_no_subpackage_shadows_one():
    assert DOCUMENTED_NAMES | {"__version__"} <= set(dir(photonest)) == set(dir(api))
    assert not {module.name for module in pkgutil.iter_modules(photonest.__path__)} & set(photonest.__all__)
    assert photonest.__version__ == version("photonest")
    assert not hasattr(photonest, "absent")


def test_the_package_imports_lazily():
    script = "import sys, photonest; dir(photonest); photonest.__version__; print(*sys.modules)"
    modules = run_python(script).stdout.split()
    assert [name for name in modules if name.startswith(("photonest", "numpy"))] == ["photonest"]


def test_the_estimator_and_the_driver_import_with_numpy_alone():
    blocked = ["h5py", "llvmlite", "matplotlib", "numba", "ptufile", "rich", "scipy", "torch", "typer"]
    script = f"import sys; sys.modules.update(dict.fromkeys({blocked}))\n"
    script += "from photonest import Estimator, LiveRun, load_bundle; import photonest.board.__main__"
    process = run_python(script)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(
    ("entry_point", "argument_count"),
    [(entry, 2) for entry in BACKEND_PLUGINS.values()] + [(entry, 1) for entry in SOURCE_PLUGINS.values()],
)
def test_a_plugin_imports_and_accepts_its_arguments(entry_point, argument_count):
    signature = inspect.signature(pkgutil.resolve_name(entry_point))
    assert len(signature.bind(*[None] * argument_count).args) == argument_count


@pytest.mark.parametrize(
    ("extra", "package", "statement"),
    [
        ("toolchain", "brevitas", "photonest.build('tls.toml', 'out', workers=1)"),
        ("toolchain", "pydantic", "photonest.LiveRun('tls', 'simulate')"),
        ("toolchain", "jinja2", "photonest.Estimator('tls', backend='rtl')"),
        ("toolchain", "brevitas", "from photonest.cli.main import main; main()"),
        ("peers", "pymc", "photonest.baseline('nuts', photonest.load_experiment('tls.toml'))"),
        ("tracking", "mlflow", "photonest.tune('tls.toml', 'out', mlflow=True)"),
        ("cluster", "distributed", "photonest.tune('tls.toml', 'out', scheduler='unused')"),
    ],
)
@pytest.mark.slow
def test_a_missing_package_names_its_extra(extra, package, statement, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLES["tls"], tmp_path)
    script = f"import sys, photonest; sys.modules[{package!r}] = None; {statement}"
    process = run_python(script, "build", "tls.toml", "-o", "out")
    message = process.stderr.splitlines()[-1]
    assert message.startswith("photonest: " if "main" in statement else "photonest.support.errors.Photonest")
    assert f"package {package!r}" in message
    assert message.endswith(f'pip install -c constraints.txt ".[{extra}]"')


def test_a_subpackage_that_a_board_lacks_is_named_in_full():
    with pytest.raises(photonest.PhotonestError, match=r"'photonest\.absent'"), require_extra("toolchain"):
        pkgutil.resolve_name("photonest.absent:function")
