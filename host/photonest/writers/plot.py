"""`photonest plot`: the figure of a table of estimates."""

from pathlib import Path

from photonest.streaming.overview import Overview, build_overview
from photonest.streaming.plot import draw_overview
from photonest.support.errors import BadDataError, PhotonestError
from photonest.support.files import require_file
from photonest.writers.destination import create_figure_output
from photonest.writers.read_back import read_blocks


def plot_run(table: str | Path, output: str | Path, *, overwrite: bool = False) -> int:
    """Plot a table of estimates.

    Args:
        table: A .csv, .jsonl or .h5 file that `photonest estimate` or `live` wrote.
        output: A .png, .svg or .pdf file.
        overwrite: Replace an existing `output`.

    Returns:
        The number of rows in `table`.
    """
    with create_figure_output(Path(output), inputs=[Path(table)], overwrite=overwrite) as save_figure:
        overview = read_overview(Path(table))
        save_figure(draw_overview(overview, Path(table).name))
    return overview.row_count


def read_overview(path: Path) -> Overview:
    require_file(path)
    try:
        return build_overview(read_blocks(path))
    except (BadDataError, ValueError, LookupError, TypeError, OSError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise PhotonestError(f"{path} is not an output of `estimate` or `live`: {reason}") from error
