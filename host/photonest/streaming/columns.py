"""The columns of a table of estimates, independent of its file format."""

import math
from functools import cached_property
from typing import NamedTuple

from photonest.model.bundle import Bundle, Parameter
from photonest.streaming.status import REJECTED_CAUSE, UNEQUAL_GATES_CAUSE, WRONG_PHASE_CAUSE
from photonest.support.errors import PhotonestError

_DIGITS_BELOW_STEP = 3
"""Text keeps this many digits below the smallest step of the model's output."""
_MAX_DECIMALS = 16
_QUANTITY_STEP = 0.01
"""In widths of a tracked quantity's range."""
_LONGEST_FAULT_SIZE = -1.23e-10
UNIT_NAMES = {"_mhz": "MHz", "_ns": "ns", "_cps": "counts/s"}
OPTIONAL_PANELS = {
    "count_rate_cps": "counts/s",
    "count_rate": "counts/lifetime",
    "alarm_level": "alarm level",
}
"""The axis labels of the tracker's columns that have no error bar."""
_MOMENT_COLUMNS = {"": "means", "_sigma": "sigmas"}
_TRACKED_COLUMNS = {"_tracked": "tracked_means", "_tracked_sigma": "tracked_sigmas"}
_QUANTITY_COLUMNS = {"": "quantity_means", "_sigma": "quantity_sigmas"}
POSTERIOR_COLUMNS = {
    "_mode": "modes",
    "_low68": "lows_68",
    "_high68": "highs_68",
    "_low95": "lows_95",
    "_high95": "highs_95",
}
"""For a model with a posterior head: what follows the parameter's name, and the attribute of `Estimates`."""


class Column(NamedTuple):
    name: str
    decimals: int
    attribute: str
    """The attribute of `Estimates` that holds the values."""
    parameter_index: int | None = None
    scale: float = 1.0
    """The factor from the model's unit to the column's."""


class OutputTable:
    """Numeric columns, followed by `status`, `model` and `cause`. `track` adds the tracker's columns."""

    def __init__(self, bundle: Bundle, lifetime_s: float | None, *, track: bool = False) -> None:
        # Bare hexadecimal such as 1234e567 would be parsed as a number, and by some programs 0x1234e567 too.
        self.model, self.parameter_count = f"id-{bundle.network.design_id:08x}", len(bundle.parameters)
        self.parameters, self.lifetime_s = bundle.parameters, lifetime_s
        self.knot_count = bundle.network.knot_count
        faults = bundle.monitor.faults if bundle.monitor else ()
        longest_causes = [REJECTED_CAUSE, *(fault.describe(_LONGEST_FAULT_SIZE) for fault in faults)]
        longest_causes += [UNEQUAL_GATES_CAUSE, WRONG_PHASE_CAUSE] if bundle.marking.modulation else []
        self.max_cause_bytes = max(len(cause.encode()) for cause in longest_causes)
        time = Column("time_s", 12, "time") if lifetime_s else Column("time", 6, "time")
        self.columns = [Column("window", 0, "window"), time]

        def add_columns(parameter: Parameter, index: int, step: float, attributes: dict[str, str]) -> None:
            for suffix, scale in get_column_units(parameter, lifetime_s).items():
                decimals = min(
                    max(_DIGITS_BELOW_STEP - math.floor(math.log10(step * scale)), 1), _MAX_DECIMALS
                )
                for infix, attribute in attributes.items():
                    self.columns.append(
                        Column(parameter.name + infix + suffix, decimals, attribute, index, scale)
                    )

        for index, parameter in enumerate(bundle.parameters):
            add_columns(parameter, index, bundle.decode.steps[index], _MOMENT_COLUMNS)
            if self.knot_count:
                add_columns(parameter, index, bundle.decode.steps[index], POSTERIOR_COLUMNS)
            if track:
                add_columns(parameter, index, bundle.decode.steps[index], _TRACKED_COLUMNS)
        for index, quantity in enumerate(bundle.tracked):
            add_columns(quantity, index, _QUANTITY_STEP * (quantity.high - quantity.low), _QUANTITY_COLUMNS)
        self.columns.append(Column("drift_score", 6, "drift_score"))
        if track:
            rate = (
                Column("count_rate_cps", 1, "count_rate")
                if lifetime_s
                else Column("count_rate", 9, "count_rate")
            )
            self.columns += [rate, Column("alarm_level", 3, "alarm_level")]

    def add_columns(self, *columns: Column) -> None:
        """Append those of `columns` that the table does not have."""
        self.columns += [column for column in columns if column not in self.columns]
        vars(self).pop("names", None)

    @cached_property
    def names(self) -> list[str]:
        names = [*(column.name for column in self.columns), "status", "model", "cause"]
        for name in names:
            if not name.isidentifier() or names.count(name) > 1:
                raise PhotonestError(f"the model has a parameter that cannot name a column: {name!r}")
        return names


def get_column_units(parameter: Parameter, lifetime_s: float | None) -> dict[str, float]:
    """Return each column's suffix, and the factor from the model's unit to the column's."""
    if lifetime_s is None:
        return {"": 1.0}
    physical_units = {
        "frequency": {"_mhz": 1e-6 / (2 * math.pi * lifetime_s)},
        "time": {"_ns": 1e9 * lifetime_s},
        "rate": {"_cps": 1 / lifetime_s},
    }
    return {"": 1.0} | physical_units.get(parameter.dimension, {})
