"""The study's measurements, which the claims, tables and figures read."""

from dataclasses import dataclass
from typing import Any

from photonest.studies.qgan.experiments import GATE_CASES, MITIGATIONS, SCANNED_ERRORS, SWEPT_ERRORS
from photonest.studies.step_cache import Results
from photonest.support.arrays import Float64Array


@dataclass(frozen=True)
class QganStudyResults:
    """The results of `scan_hyperparameters` and `compare_cases`."""

    ring: Results
    line: Results
    scan: Results
    few: Results
    many: Results
    sweep: Results
    """No noise, and then every swept error under each mitigation in turn."""
    gate_scan: Results
    gates: Results

    @property
    def noise_free(self) -> Float64Array:
        return self.sweep["kl"][0]

    def get_sweep_rows(self, mitigation: str, name: str = "kl") -> Float64Array:
        """A row for each swept error."""
        start = 1 + MITIGATIONS.index(mitigation) * len(SWEPT_ERRORS)
        return self.sweep[name][start : start + len(SWEPT_ERRORS)]

    def to_json(self) -> Results:
        """Return all results except the learning curves."""

        def summarize_cases(step: Results, labels: Any) -> Results:
            names = ("kl", "raw_kl", "noiseless_kl", "floor")
            return {str(label): {name: step[name][i] for name in names} for i, label in enumerate(labels)}

        def summarize_scan(step: Results) -> Results:
            summary = {name: value for name, value in step.items() if name != "mean_kl_history"}
            return summary | {"mean_kl": step["mean_kl_history"][..., -1]}

        sweep_labels = [f"{name} {p}" for name in MITIGATIONS for p in SWEPT_ERRORS]
        return {
            "noiseless": summarize_cases(self.ring, ["ring"]) | summarize_cases(self.line, ["line"]),
            "scan": {"readout_errors": SCANNED_ERRORS, **summarize_scan(self.scan)},
            "few_repetitions": summarize_cases(self.few, SCANNED_ERRORS),
            "many_repetitions": summarize_cases(self.many, SCANNED_ERRORS),
            "mitigation": summarize_cases(self.sweep, ["no noise", *sweep_labels]),
            "gate_scan": summarize_scan(self.gate_scan),
            "gate_errors": summarize_cases(self.gates, GATE_CASES),
        }
