"""The result of a calibration, as values, JSON and text."""

import math
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from photonest.model.bundle import Parameter
from photonest.monitoring.goodness_of_fit import Deviance
from photonest.support.arrays import Float64Array


@dataclass(frozen=True)
class FittedValue:
    """One quantity, in the model's units."""

    value: float
    sigma: float
    """The longer side of `interval_95`, divided by 1.96."""
    interval_95: tuple[float, float]
    parameter: Parameter = field(repr=False)
    drift_std: float = field(default=0.0, repr=False)
    """The variation during the recording, if this quantity alone caused the drift that was detected."""

    def format_value(self, lifetime_s: float | None) -> str:
        """The value and its error in laboratory units, such as "5.03 +- 0.12 MHz"."""
        value, sigma = self.format_numbers(lifetime_s, self.value, self.sigma)
        return self.parameter.get_display_unit(lifetime_s).append_to(f"{value} +- {sigma}")

    def format_numbers(self, lifetime_s: float | None, *numbers: float) -> list[str]:
        """`numbers` in the display unit, with the decimals that give `sigma` two digits."""
        scale = self.parameter.get_display_unit(lifetime_s).per_model_unit
        decimals = max(0, 1 - math.floor(math.log10(max(self.sigma * scale, 1e-12))))
        return [f"{number * scale:.{decimals}f}" for number in numbers]


@dataclass(frozen=True, eq=False)
class Calibration:
    """The fit of an experiment file to a recording."""

    parameters: dict[str, FittedValue]
    """`value`, `sigma` and `interval_95` in the model's units, by the key in the experiment file."""
    correlations: Float64Array = field(repr=False)
    """In the order of `parameters`."""
    deviance: Deviance = field(repr=False)
    p_value: float
    """Of the goodness-of-fit test. Below 1e-5, the fit is not valid."""
    delay_count: int
    """The number of delays that were fitted."""
    lifetime_s: float | None
    """The model's unit of time, in seconds."""
    warnings: tuple[str, ...]
    """The reasons to read the values with caution."""
    errors: tuple[str, ...]
    """The reasons for which the values must not be used."""
    edges: Float64Array = field(repr=False)
    """The lower edge of each bin, in lifetimes."""
    counts: Float64Array = field(repr=False)
    """Rows x bins. The rows are the detector pairs of one phase after another."""
    expected_counts: Float64Array = field(repr=False)
    phase_count: int = field(default=1, repr=False)

    @property
    def is_valid(self) -> bool:
        """Whether `errors` is empty."""
        return not self.errors

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `calibrate --json`, in the model's units."""
        return {
            "parameters": {
                name: {"value": fit.value, "sigma": fit.sigma, "interval_95": list(fit.interval_95)}
                for name, fit in self.parameters.items()
            },
            "correlations": {
                name: dict(zip(self.parameters, row, strict=True))
                for name, row in zip(self.parameters, self.correlations.tolist(), strict=True)
            },
            "goodness_of_fit": {
                "deviance": self.deviance.value,
                "degrees_of_freedom": self.deviance.degrees_of_freedom,
                "p_value": self.p_value,
            },
            "delay_count": self.delay_count,
            "lifetime_s": self.lifetime_s,
            "is_valid": self.is_valid,
            "errors": list(self.errors),
            "warnings": list(self.warnings),
        }

    def format_text(self) -> str:
        """Return the result in laboratory units."""
        lines = [] if self.is_valid else ["THE FIT FAILED. Do not use these values."]
        for name, fit in self.parameters.items():
            low, high = fit.format_numbers(self.lifetime_s, *fit.interval_95)
            lines.append(f"{name:<16}{fit.format_value(self.lifetime_s):<32} 95%: {low} to {high}")
        lines += [
            f"Correlation of {first} and {second}: {self.correlations[row, column]:+.3f}"
            for (row, first), (column, second) in combinations(enumerate(self.parameters), 2)
            if abs(self.correlations[row, column]) >= 0.5
        ]
        lines.append(
            f"Fit to {self.delay_count:,} delays: deviance {self.deviance.value:.1f} for "
            f"{self.deviance.degrees_of_freedom} degrees of freedom, p = {self.p_value:.2g}"
        )
        return "\n".join(lines + [f"Warning: {warning}." for warning in self.warnings])
