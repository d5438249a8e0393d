"""The settings of one training, with their limits and defaults. docs/qgan.md explains each."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from photonest.experiment.messages import format_validation_error
from photonest.experiment.schema import SchemaSection
from photonest.support.errors import PhotonestError

Probability = Annotated[float, Field(ge=0, le=1)]
PerQubit = Annotated[
    Annotated[list[Probability], Field(min_length=1)] | None,
    BeforeValidator(lambda value: value if value is None or isinstance(value, list) else [value]),
]


class Settings(SchemaSection):
    depth: int = Field(default=3, ge=0, le=64)
    entanglement: Literal["ring", "line"] = "ring"

    readout_error: Probability = 0.0
    p01: PerQubit = None
    p10: PerQubit = None
    gate_error: Probability = 0.0
    mitigation: Literal["none", "bf", "ibf"] = "none"
    calibration_shots: int = Field(default=30_000, ge=1, le=10**12)
    shots: int | None = Field(default=None, ge=1, le=10**12)

    epochs: int = Field(default=1000, ge=1, le=100_000)
    generator_rate: float = Field(default=0.02, ge=1e-6, le=1)
    discriminator_rate: float = Field(default=0.04, ge=1e-6, le=1)
    decay: float = Field(default=0.996, ge=0.5, le=1)
    discriminator_steps: int = Field(default=3, ge=1, le=100)
    discriminator_width: int = Field(default=8, ge=1, le=256)

    seed: int = Field(default=0, ge=0, le=2**32 - 1)
    repetitions: int = Field(default=1, ge=1, le=10_000)

    def with_changes(self, **changes: Any) -> "Settings":
        return read_settings(self.model_dump() | changes)


def read_settings(content: Mapping[str, Any]) -> Settings:
    try:
        return Settings.model_validate(content)
    except ValidationError as error:
        raise PhotonestError(format_validation_error(error, Settings)) from None
