"""Output files that never replace an input, and replace other files only on request."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from photonest.support.errors import PhotonestError
from photonest.support.files import replace_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@contextmanager
def create_output(path: Path, *, inputs: Sequence[Path], overwrite: bool) -> Iterator[BinaryIO]:
    """Yield a stream whose contents appear at `path` only if the block succeeds."""
    check_output(path, inputs, overwrite)
    with ExitStack() as stack:
        with translate_write_errors(path):
            temporary_path = stack.enter_context(replace_atomically(path.resolve()))
            stream = stack.enter_context(temporary_path.open("wb"))
        yield stream
        # Another run may have written there in the meantime.
        check_output(path, inputs, overwrite)


@contextmanager
def create_figure_output(
    path: Path, *, inputs: Sequence[Path], overwrite: bool
) -> Iterator[Callable[["Figure"], None]]:
    """Yield a function that saves a figure through `create_output`, in the format that the suffix names."""
    file_format = path.suffix.lower()[1:]
    if file_format not in ("png", "svg", "pdf"):
        raise PhotonestError(f"the figure's name must end in .png, .svg or .pdf, got {path.name!r}")
    with create_output(path, inputs=inputs, overwrite=overwrite) as file:
        yield lambda figure: figure.savefig(file, format=file_format, dpi=150)


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Report an `OSError` with the directory of `path`, instead of the name of a temporary file."""
    try:
        yield
    except OSError as error:
        raise PhotonestError(f"cannot write in the directory {path.parent}: {error.strerror}") from error


def find_partial_path(path: Path) -> Path:
    """Return the first unused name of the form run.partial-N.csv for the output `path`."""
    path = path.resolve() if path.is_symlink() else path
    candidates = (path.with_name(f"{path.stem}.partial-{number}{path.suffix}") for number in count(1))
    return next(candidate for candidate in candidates if not candidate.exists())


def check_output(path: Path, inputs: Sequence[Path], overwrite: bool) -> None:
    if not path.exists():
        return
    if any(source.exists() and path.samefile(source) for source in inputs):
        raise PhotonestError(f"{path} is an input of this run; choose another name for the output")
    if not path.is_file():
        raise PhotonestError(f"{path} is a directory, device or pipe; name a file for the output")
    if not overwrite:
        raise PhotonestError(f"{path} exists; choose another name, or replace it with --force")
