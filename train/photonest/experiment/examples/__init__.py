"""The packaged experiment files."""

import re
from pathlib import Path

from photonest.support.errors import PhotonestError
from photonest.support.files import write_text
from photonest.writers.destination import check_output

EXAMPLES = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


def copy_example(name: str, destination: Path, *, overwrite: bool = False) -> list[Path]:
    """Write the example to `destination`, and any Python file that it names beside it."""
    if name not in EXAMPLES:
        raise PhotonestError(f"there is no example {name!r}; choose one of: {', '.join(EXAMPLES)}")
    text = EXAMPLES[name].read_text(encoding="utf-8")
    files = {destination: text}
    for script in re.findall(r'^emitter = "(\w+\.py):', text, re.MULTILINE):
        files[destination.parent / script] = (EXAMPLES[name].parent / script).read_text(encoding="utf-8")
    for path in files:
        check_output(path, [], overwrite)
    for path, content in files.items():
        write_text(path, content)
    return list(files)
