"""A validated experiment, and the values derived from it."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from photonest.experiment.kinds import KINDS, Keys, find_unused_keys
from photonest.experiment.messages import describe_unknown_key, suggest_nearest
from photonest.experiment.quantities import Rule, read_value
from photonest.experiment.recordings import LabeledRecording
from photonest.experiment.rules import PORT_RULES, get_rules
from photonest.experiment.schema import ExperimentFile
from photonest.experiment.source import ExperimentSource
from photonest.model.word_format import EXACT_FLOAT_BITS
from photonest.physics.apparatus import Apparatus, ParameterValues
from photonest.support.errors import PhotonestError

FIXED_SET_RECORDS = 40_000


@dataclass(frozen=True, repr=False)
class Experiment:
    """A validated experiment, as `load_experiment` returns it."""

    file: ExperimentFile
    """The sections and keys, with their defaults."""
    apparatus: Apparatus
    """The emitter and the detectors, in the model's units."""
    lifetime_s: float | None
    """The model's unit of time in seconds, if the experiment specifies it."""
    source: ExperimentSource
    recordings: tuple[LabeledRecording, ...] = ()

    def __repr__(self) -> str:
        ranges = ", ".join(parameter.format_range(self.lifetime_s) for parameter in self.apparatus.estimated)
        return f"<Experiment: {self.file.system.emitter}, {ranges}, windows of {self.longest_window} delays>"

    @property
    def directory(self) -> Path | None:
        return self.source.directory

    def get_content(self, *, exclude_none: bool = False) -> dict[str, Any]:
        """Return the content with defaults, without the sections and keys that have no effect."""
        unused_sections = set() if self.recordings else {"recordings", "tuning"}
        unused_sections |= set() if self.file.modulation else {"modulation"}
        content = self.file.model_dump(exclude=unused_sections, exclude_none=exclude_none)
        for key in ("ports", *PORT_RULES):
            if getattr(self.file.detector, key) is None or self.file.detector.ports == 1:
                content["detector"].pop(key, None)
        if self.file.detector.timestamper is None:
            content["detector"].pop("timestamper", None)
        for name in find_unused_keys(self.file):
            section, key = name.split(".")
            content.get(section, {}).pop(key, None)
        return content

    def is_explicit(self, section: str, key: str) -> bool:
        """Return whether the experiment file gives `key`, as opposed to a default."""
        return key in self.source.content.get(section, {})

    def apply_defaults(self, keys: Keys) -> "Experiment":
        """Return a copy with those of the network or training `keys` that are not explicit, unvalidated."""
        sections = {}
        for name, values in keys.items():
            defaults = {key: value for key, value in values.items() if not self.is_explicit(name, key)}
            sections[name] = getattr(self.file, name).model_copy(update=defaults)
        return replace(self, file=self.file.model_copy(update=sections))

    def get_duration(self, name: str) -> float:
        """Return the key `name`, such as "training.adversarial", in lifetimes. Zero if it is not set."""
        section, key = name.split(".")
        raw_value = getattr(getattr(self.file, section), key)
        return 0.0 if raw_value is None else read_value(name, raw_value, Rule("time", 0), self.lifetime_s)[0]

    @property
    def label_noise(self) -> list[float]:
        """For each estimated parameter, the standard deviation of its training labels' errors."""
        raw_value, parameters = self.file.training.label_noise, {p.name: p for p in self.apparatus.estimated}
        if not isinstance(raw_value, dict):
            if raw_value and len(parameters) > 1:
                raise PhotonestError(
                    "training.label_noise must name its parameter, since several are estimated; write "
                    f"label_noise = {{ {next(iter(parameters))} = {raw_value!r} }}"
                )
            raw_value = dict.fromkeys(parameters, raw_value)
        key = "training.label_noise"
        for name in raw_value.keys() - parameters.keys():
            raise PhotonestError(describe_unknown_key(key, name, parameters))
        rules = {name: Rule(parameter.dimension, 0) for name, parameter in parameters.items()}
        return [read_value(key, raw_value.get(name, 0), rules[name], self.lifetime_s)[0] for name in rules]

    @property
    def member_layers(self) -> list[list[int]]:
        """Each member's hidden widths."""
        hidden: list[Any] = self.file.network.hidden
        shapes = hidden if isinstance(hidden[0], list) else [hidden]
        return [shape for shape in shapes for _ in range(self.file.network.members // len(shapes))]

    @property
    def shortest_window(self) -> int:
        """The minimum number of delays in a window."""
        return self.file.window.length[0]

    @property
    def longest_window(self) -> int:
        """The maximum number of delays in a window."""
        return self.file.window.length[1]

    @property
    def records(self) -> int:
        """The number of simulated windows. The default is lower for long windows, to bound memory."""
        default_count = FIXED_SET_RECORDS if self.file.training.fixed_set else 1_000_000
        return self.file.training.records or min(default_count, 120_000_000 // self.longest_window)

    @property
    def activation_bits(self) -> int:
        """The width of the features and of the hidden layers' outputs."""
        return self.file.bits.activations or min(self.default_activation_bits, self.max_activation_bits)

    @property
    def default_activation_bits(self) -> int:
        """8 bits, and one more for each halving of the error bar, which takes four times the delays."""
        return 8 + max(0, round(math.log2(self.longest_window / 48) / 2))

    @property
    def max_activation_bits(self) -> int:
        kind, drift = KINDS[self.file.network.kind], self.file.drift
        hidden_width = max(map(max, self.member_layers)) + kind.hidden_padding
        input_count = kind.get_head_inputs(self.file) + drift.columns + 1 + 2 * self.apparatus.tracked_count
        max_width = max(input_count, hidden_width, *drift.hidden)
        if self.file.network.knots:
            max_width = max(max_width, *self.file.network.posterior_hidden)
        return min(12, EXACT_FLOAT_BITS - self.file.bits.weights - math.ceil(math.log2(max_width)) + 1)

    def make_setting(self, values: Mapping[str, float | str]) -> ParameterValues:
        """Return the midpoint of every range, overridden by `values`: numbers or strings with a unit."""
        setting, rules = self.apparatus.midpoint, get_rules(self.apparatus)
        for name, raw_value in values.items():
            if name not in setting:
                raise PhotonestError(f"there is no quantity {name!r}; {suggest_nearest(name, setting)}")
            with suppress(ValueError):
                raw_value = float(raw_value)
            setting[name], _ = read_value(name, raw_value, rules.get(name, Rule()), self.lifetime_s)
        return setting

    def create_rng(self, *purpose: str | int) -> np.random.Generator:
        """Return an independent generator per `purpose`, so that test and training data never coincide."""
        keys = [int.from_bytes(key.encode(), "big") if isinstance(key, str) else key for key in purpose]
        return np.random.default_rng([self.file.seed, *keys])
