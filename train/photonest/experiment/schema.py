"""The keys of an experiment file, with their limits and defaults. docs/experiment.md explains each."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag, model_validator

from photonest.model.limits import MAX_KERNEL, MAX_KNOTS, MAX_MEMBERS, MAX_TABLE_BITS, MAX_WINDOW

Quantity = Any
"""A number, a string with a unit, or `{ ROLE = [low, high] }` with the role estimate, nuisance or tracked.

Its meaning depends on the lifetime and the emitter, so `photonest.experiment.quantities` checks it.
"""
Beta = Annotated[float, Field(ge=0, le=0.9999)]
Width = Annotated[int, Field(ge=1, le=256)]
Layers = Annotated[list[Width], Field(min_length=1, max_length=4)]
SHAPE_TAGS = _ONE, _SEVERAL = "(one)", "(several)"
Shapes = Annotated[
    Annotated[Layers, Tag(_ONE)] | Annotated[list[Layers], Field(max_length=MAX_MEMBERS), Tag(_SEVERAL)],
    Discriminator(lambda v: _SEVERAL if isinstance(v, list) and v and isinstance(v[0], list) else _ONE),
]
"""One shape for all members, or several shapes among which they are divided evenly."""


class SchemaSection(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class SystemSection(SchemaSection):
    """Every other key is a parameter of the emitter."""

    model_config = ConfigDict(extra="allow")
    emitter: str = "two-level"
    lifetime: Quantity = None
    start: Literal["steady", "ground"] | None = None
    check_cutoffs: bool | None = None


class DetectorSection(SchemaSection):
    efficiency: Quantity = 1.0
    background: Quantity = 0.0
    dark_counts: Quantity = 0.0
    dead_time: Quantity = 0.0
    jitter: Quantity = 0.0
    delay_jitter: Quantity = 0.0
    afterpulsing: Quantity = 0.0
    afterpulse_time: Quantity = 0.0
    tick: Quantity = 0.0
    timestamper: Literal["board", "external"] | None = None
    cable_offset: Quantity = 0.0
    detectors: int = Field(default=1, ge=1, le=2)
    ports: int = Field(default=1, ge=1, le=2)
    efficiency_2: Quantity = None
    efficiency_ratio: Quantity = None
    dead_time_2: Quantity = None
    dark_counts_2: Quantity = None

    @model_validator(mode="before")
    @classmethod
    def fill_detector_count(cls, content: Any) -> Any:
        has_ports = isinstance(content, dict) and content.get("ports") == 2
        return {"detectors": 2} | content if has_ports else content


class ModulationSection(SchemaSection):
    parameter: str
    amplitude: Quantity
    period: Quantity


class WindowSection(SchemaSection):
    length: Annotated[
        list[Annotated[int, Field(ge=2, le=MAX_WINDOW)]],
        Field(min_length=2, max_length=2),
        BeforeValidator(lambda value: value if isinstance(value, list) else [value, value]),
    ] = [48, 48]


class NetworkSection(SchemaSection):
    """Some defaults depend on `kind`; see `photonest.experiment.kinds`."""

    kind: Literal["table", "convolution", "histogram"] = "table"
    members: int = Field(default=5, ge=1, le=MAX_MEMBERS)
    rows: int = Field(default=1024, ge=64, le=8192)
    columns: int = Field(default=10, ge=1, le=64)
    kernel: int = Field(default=3, ge=2, le=MAX_KERNEL)
    channels: int = Field(default=32, ge=1, le=192)
    opening_channels: int = Field(default=0, ge=0, le=64)
    period: Quantity = None
    knots: int = Field(default=0, ge=0, le=MAX_KNOTS)
    posterior_hidden: Layers = [64]
    hidden: Shapes = [16, 8]
    prune: float = Field(default=0.0, ge=0, le=0.9)
    dropout: float = Field(default=0.0, ge=0, le=0.5)
    bins: int = Field(default=400, ge=8, le=4096)
    longest_delay: Quantity = None
    bandwidth: Quantity = None


class DriftSection(SchemaSection):
    columns: int = Field(default=6, ge=1, le=64)
    hidden: Layers = [24, 8]
    false_alarm_rate: float = Field(default=1e-6, ge=1e-15, le=0.01)


class BitsSection(SchemaSection):
    table: int = Field(default=8, ge=4, le=MAX_TABLE_BITS)
    weights: int = Field(default=6, ge=3, le=10)
    activations: int | None = Field(default=None, ge=4, le=12)


class TrainingSection(SchemaSection):
    records: int | None = Field(default=None, ge=100, le=20_000_000)
    steps: int = Field(default=12_000, ge=10, le=10_000_000)
    drift_steps: int = Field(default=5000, ge=10, le=10_000_000)
    quantized_steps: int = Field(default=600, ge=10, le=10_000_000)
    batch: int = Field(default=1024, ge=16, le=65_536)
    learning_rate: float = Field(default=0.02, ge=1e-6, le=0.1)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    betas: list[Beta] = Field(default=[0.9, 0.99], min_length=2, max_length=2)
    loss: Literal["nll", "rmse", "msle"] = "nll"
    distill: bool = True
    fixed_set: bool = False
    held_out: float = Field(default=0.2, ge=0.05, le=0.5)
    reshuffle: bool = True
    epochs: int = Field(default=200, ge=1, le=100_000)
    patience: int = Field(default=7, ge=1, le=100_000)
    label_noise: Quantity = 0.0
    adversarial: Quantity = 0.0


class RecordingSection(SchemaSection):
    """Every other key is the true value of an estimated parameter."""

    model_config = ConfigDict(extra="allow")
    file: str
    channel: int | str | None = None
    detectors: int | None = Field(default=None, ge=1)
    unit: str | None = None
    columns: str | None = None
    encoding: str | None = None
    labels: str | None = None
    labels_unit: str | None = None


class TuningSection(SchemaSection):
    """Training on recordings."""

    start: Literal["simulation", "scratch"] = "simulation"
    steps: int = Field(default=3000, ge=10, le=10_000_000)
    held_out: float = Field(default=0.3, ge=0.2, le=0.6)


class ExperimentFile(SchemaSection):
    seed: int = Field(default=0, ge=0, le=2**32 - 1)
    system: SystemSection
    detector: DetectorSection = DetectorSection()
    modulation: ModulationSection | None = None
    window: WindowSection = WindowSection()
    network: NetworkSection = NetworkSection()
    drift: DriftSection = DriftSection()
    bits: BitsSection = BitsSection()
    training: TrainingSection = TrainingSection()
    recordings: list[RecordingSection] = Field(default=[], max_length=10_000)
    tuning: TuningSection = TuningSection()
