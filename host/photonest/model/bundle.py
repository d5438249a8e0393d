"""A bundle: a trained network with the metadata that decodes its results."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from photonest.model.delay_code import Ticks
from photonest.model.marking import Marking
from photonest.model.monitor_model import MonitorModel
from photonest.model.network import IntegerNetwork
from photonest.model.posterior import Knots, PosteriorSummary, summarize_knots
from photonest.model.word_format import DRIFT_SCORE_PER_WORD, OUTPUT_ONE
from photonest.support.arrays import Float64Array, Int64Array
from photonest.support.units import Dimension, DisplayUnit, select_display_unit

_PERCENTAGES = ("efficiency", "afterpulsing")


@dataclass(frozen=True)
class Parameter:
    """An estimated quantity and its trained range, in the model's units (powers of the lifetime)."""

    name: str
    low: float
    high: float
    dimension: Dimension
    low_is_natural: bool = False
    """`low` is a physical bound (such as |detuning| >= 0), so an estimate there is not out of range."""

    def get_display_unit(self, lifetime_s: float | None) -> DisplayUnit:
        """The laboratory unit that suits this range."""
        if self.name in _PERCENTAGES:
            return DisplayUnit("%", 100.0)
        return select_display_unit(self.dimension, max(abs(self.low), abs(self.high)), lifetime_s)

    def format_range(self, lifetime_s: float | None) -> str:
        """Return the name and range in the display unit, such as "delta 0 to 12 MHz"."""
        unit = self.get_display_unit(lifetime_s)
        low, high = self.low * unit.per_model_unit, self.high * unit.per_model_unit
        return unit.append_to(f"{self.name} {low:.4g} to {high:.4g}")


@dataclass(frozen=True)
class AlarmSettings:
    """A drift score counts as `min(slope * score, cap) - offset` nats of evidence for a fault."""

    slope: float
    cap: float
    offset: float
    false_alarm_rate: float
    suspect_score: float
    """A single score above this threshold marks its window suspect, before any alarm."""


@dataclass(frozen=True, eq=False)
class Bundle:
    """A trained integer model with its units, alarm settings and test vectors: a `.photonest` file."""

    network: IntegerNetwork
    """The integers that every back end computes with."""
    parameters: tuple[Parameter, ...]
    """Each estimated quantity's `name`, and its range from `low` to `high` in the model's units."""
    tick: float
    """The unit of the network's input, in lifetimes."""
    lifetime_s: float | None
    """The model's time unit in seconds, if the experiment specifies it."""
    alarm: AlarmSettings
    experiment: dict[str, Any]
    """The content of the experiment file that the model was trained for."""
    quality: dict[str, Any]
    """The accuracy that the build measured, in the model's units."""
    golden_ticks: Ticks
    """Test vectors for a back end: one window of the maximum length per row."""
    golden_words: Int64Array
    """The result words of `golden_ticks`."""
    monitor: MonitorModel | None = None
    """For the slow monitor and the pooled estimate. None in bundles of format 1 and 2."""
    rejection_reason: str | None = None
    """Why the model failed the quality check of its build. No row of such a model is `ok`."""
    marking: Marking = Marking()  # noqa: RUF009  (frozen)
    tracked: tuple[Parameter, ...] = ()
    """The tracked quantities. In `monitor.nominal`, their axes follow those of `parameters`."""

    def __repr__(self) -> str:
        network, ranges = self.network, ", ".join(p.format_range(self.lifetime_s) for p in self.parameters)
        return f"<Bundle {network.design_id:08x}: {ranges}, windows of {network.longest_window} delays>"

    @cached_property
    def decode(self) -> "Decoder":
        """A function from result words to means and standard deviations in the model's units, and scores."""
        return Decoder(self.parameters, self.network)


class Decoder:
    """Converts result words into means and standard deviations (windows x parameters) and drift scores.

    If `network` has a posterior head, the means and standard deviations are those of its posterior.
    """

    def __init__(self, parameters: tuple[Parameter, ...], network: IntegerNetwork) -> None:
        self._layout, self._has_posterior = network.layout, bool(network.posterior)
        self._range = parameters[0].low, parameters[0].high
        self.centers = np.array([(parameter.low + parameter.high) / 2 for parameter in parameters])
        spans = np.array([parameter.high - parameter.low for parameter in parameters])
        self.steps = spans / (len(network.members) * OUTPUT_ONE)

    def __call__(self, words: Int64Array) -> tuple[Float64Array, Float64Array, Float64Array]:
        means, sigmas, scores = self.decode_members(words)
        if self._has_posterior:
            summary = self.summarize_posterior(self.unpack_knots(words))
            means[:, 0], sigmas[:, 0] = summary.means, summary.sigmas
        return means, sigmas, scores

    def decode_members(self, words: Int64Array) -> tuple[Float64Array, Float64Array, Float64Array]:
        """Return the moments of the members' mixture and the drift scores, ignoring any posterior head."""
        means = self.centers + self.steps * words[:, self._layout.means]
        sigmas = self.steps * np.sqrt(words[:, self._layout.variances])
        return means, sigmas, np.multiply(words[:, self._layout.drift], DRIFT_SCORE_PER_WORD)

    def unpack_knots(self, words: Int64Array) -> Knots:
        """Return the posterior head's outputs, from result rows."""
        return self._layout.unpack_outputs(words, "posterior")

    def summarize_posterior(self, knots: Knots) -> PosteriorSummary:
        """Return each row's mean, standard deviation, mode and intervals, in the model's units."""
        return summarize_knots(knots, *self._range)
