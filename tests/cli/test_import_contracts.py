"""`.ci/lint-imports` sees every root, and each contract can fail."""

import os
import subprocess
import sys
from pathlib import Path

from manual import ROOT

VIOLATIONS = {
    "model/upward.py": "import photonest.physics.emitters",
    "rtl/cycle_a.py": "def run():\n    import photonest.rtl.cycle_b",
    "rtl/cycle_b.py": "import photonest.rtl.cycle_a",
    "board/heavy.py": "import scipy",
}


def test_each_contract_reports_its_violation(tmp_path):
    for name, source in VIOLATIONS.items():
        (path := tmp_path / "photonest" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    process = subprocess.run(
        [ROOT / ".ci/lint-imports", tmp_path], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 1
    assert "Contracts: 0 kept" in process.stdout
    for module in ("model.upward", "cycle_a", "board.heavy"):
        assert module in process.stdout
