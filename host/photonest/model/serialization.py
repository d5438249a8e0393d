"""The bundle's file: a NumPy .npz archive of integer arrays and one JSON manifest. Loading runs no code."""

import hashlib
import json
import zipfile
import zlib
from dataclasses import asdict, fields, is_dataclass
from pathlib import Path
from typing import Any, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

from photonest.model.bundle import AlarmSettings, Bundle, Parameter
from photonest.model.delay_code import DelayCode
from photonest.model.marking import Marking, Modulation
from photonest.model.monitor_model import MonitorModel
from photonest.model.network import IntegerNetwork, Layer
from photonest.model.reference import evaluate_windows
from photonest.model.validation import check_field, check_shape
from photonest.support.errors import PhotonestError
from photonest.support.files import replace_atomically
from photonest.support.units import UNITS

FORMAT_VERSION = 3
"""Version 2 has no monitor, rejection reason, marks, tracking or posterior head, and version 1 also no
opening features."""
BUNDLE_NAME = "model.photonest"
"""The bundle's name in a build directory."""
SHIPPED = Path(__file__).parent / "shipped"
MAX_UNPACKED_BYTES = 256 * 2**20

Model = str | Path | Bundle
"""A shipped model's name, a bundle's path, a build directory, or a loaded bundle."""
Arrays = dict[str, NDArray[Any]]
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, MemoryError, OSError, RuntimeError)
_CONTENT_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def find_bundle(model: str | Path) -> Path:
    """Return the bundle path for `model`: a bundle file, a build directory or a shipped model's name."""
    shipped_paths = {path.stem: path for path in SHIPPED.glob("*.photonest")}
    path = Path(model)
    if path.is_file():
        return path
    if (path / BUNDLE_NAME).is_file():
        return path / BUNDLE_NAME
    if str(model) in shipped_paths:
        return shipped_paths[str(model)]
    if path.is_dir():
        raise PhotonestError(f"{path} holds no {BUNDLE_NAME}; finish it with `photonest build`")
    names = ", ".join(sorted(shipped_paths))
    raise PhotonestError(f"no model {str(model)!r}: give a bundle, a build directory or one of: {names}")


def save_bundle(bundle: Bundle, path: Path) -> None:
    """Write `bundle` to `path` atomically, in format `FORMAT_VERSION`."""
    arrays: Arrays = {"golden_ticks": bundle.golden_ticks.astype("<u4")}
    arrays["golden_words"] = bundle.golden_words.astype("<i8")
    manifest = {
        "format_version": FORMAT_VERSION,
        "design_id": f"{bundle.network.design_id:08x}",
        "network": pack_network(bundle.network, arrays),
        "parameters": [asdict(parameter) for parameter in bundle.parameters],
        "tick": bundle.tick,
        "lifetime_s": bundle.lifetime_s,
        "alarm": asdict(bundle.alarm),
        "experiment": bundle.experiment,
        "quality": bundle.quality,
        "monitor": _pack_value(bundle.monitor, "monitor", arrays),
        "rejection_reason": bundle.rejection_reason,
        "marking": asdict(bundle.marking),
        "tracked": [asdict(parameter) for parameter in bundle.tracked],
    }
    manifest["checksum"] = _compute_checksum(manifest, arrays)
    arrays["manifest"] = np.frombuffer(json.dumps(manifest, allow_nan=False).encode(), dtype=np.uint8)
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez_compressed(file, **arrays)  # type: ignore[arg-type]


def load_bundle(model: str | Path) -> Bundle:
    """Load and validate a bundle.

    Args:
        model: a bundle file, a build directory or a shipped model's name.

    Returns:
        The bundle.

    Raises:
        PhotonestError: if the file is missing or corrupt, or a field is invalid.
    """
    path = find_bundle(model)
    try:
        return _read_bundle(path)
    except PhotonestError as error:
        raise PhotonestError(f"{path}: {error}") from error
    except _ARCHIVE_ERRORS + _CONTENT_ERRORS as error:
        raise PhotonestError(f"{path} is damaged or is not a photonest bundle ({error})") from error


def open_model(model: Model) -> tuple[Bundle, Path | None]:
    """Return the bundle and its path, which is None if `model` is already a `Bundle`."""
    return (model, None) if isinstance(model, Bundle) else (load_bundle(model), find_bundle(model))


def pack_network(network: IntegerNetwork, arrays: Arrays) -> dict[str, Any]:
    """Add the network's arrays to `arrays`, and return its fields with each array replaced by its key."""
    return _pack_value(network, "network", arrays, "<i4")


def _pack_value(value: Any, name: str, arrays: Arrays, dtype: str | None = None) -> Any:
    if isinstance(value, np.ndarray):
        arrays[name] = value.astype(dtype or value.dtype, order="C")
        return name
    if isinstance(value, tuple):
        return [_pack_value(item, f"{name}.{index}", arrays, dtype) for index, item in enumerate(value)]
    if is_dataclass(value):
        return {
            field.name: _pack_value(getattr(value, field.name), f"{name}.{field.name}", arrays, dtype)
            for field in fields(value)
        }
    return value.item() if isinstance(value, np.generic) else value


def _unpack_monitor(value: Any, value_type: Any, arrays: Arrays) -> Any:
    """The inverse of `_pack_value` for a value of `value_type`, a part of `MonitorModel`."""
    if isinstance(value_type, type) and is_dataclass(value_type):
        stored = [field for field in fields(value_type) if field.name in value]
        values = {field.name: _unpack_monitor(value[field.name], field.type, arrays) for field in stored}
        return value_type(**values)
    if get_origin(value_type) is tuple:
        return tuple(_unpack_monitor(item, get_args(value_type)[0], arrays) for item in value)
    return np.ascontiguousarray(arrays[value]) if get_origin(value_type) is np.ndarray else value


def unpack_network(packed_fields: dict[str, Any], arrays: Arrays) -> IntegerNetwork:
    def resolve_arrays(record: dict[str, Any]) -> dict[str, Any]:
        return {
            key: arrays[value].astype(np.int64, casting="safe") if isinstance(value, str) else value
            for key, value in record.items()
        }

    def unpack_head(layers: list[dict[str, Any]]) -> tuple[Layer, ...]:
        return tuple(Layer(**resolve_arrays(layer)) for layer in layers)

    nested_fields: dict[str, Any] = {
        "code": DelayCode(**packed_fields["code"]),
        "members": tuple(unpack_head(member) for member in packed_fields["members"]),
        "drift_head": unpack_head(packed_fields["drift_head"]),
        "posterior": unpack_head(packed_fields.get("posterior", [])),
        "convolutions": unpack_head(packed_fields["convolutions"]),
        "feature_ranges": tuple((start, stop) for start, stop in packed_fields["feature_ranges"]),
    }
    return IntegerNetwork(**resolve_arrays(packed_fields) | nested_fields)


def _read_bundle(path: Path) -> Bundle:
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise PhotonestError(f"a bundle unpacks to at most {MAX_UNPACKED_BYTES >> 20} MiB")
        # NumPy parses an array's header before the archive's own checksum would fail.
        for name in archive.namelist():
            if not name.endswith(".npy"):
                raise ValueError(f"unexpected archive entry {name}")
        if corrupt_name := archive.testzip():
            raise ValueError(f"{corrupt_name} fails its checksum")
    with np.load(path, allow_pickle=False) as npz_file:
        arrays = dict(npz_file)
    manifest = json.loads(arrays.pop("manifest").tobytes())
    if manifest["format_version"] > FORMAT_VERSION:
        raise PhotonestError(
            f"this bundle has format version {manifest['format_version']}, and this photonest reads up to "
            f"version {FORMAT_VERSION}; upgrade photonest"
        )
    if manifest.pop("checksum") != _compute_checksum(manifest, arrays):
        raise PhotonestError("the bundle is damaged: its contents do not match manifest.checksum")
    monitor, marking = manifest.get("monitor"), manifest.get("marking", asdict(Marking()))
    bundle = Bundle(
        network=unpack_network(manifest["network"], arrays),
        parameters=tuple(Parameter(**parameter) for parameter in manifest["parameters"]),
        tick=manifest["tick"],
        lifetime_s=manifest["lifetime_s"],
        alarm=AlarmSettings(**manifest["alarm"]),
        experiment=manifest["experiment"],
        quality=manifest["quality"],
        golden_ticks=arrays["golden_ticks"],
        golden_words=arrays["golden_words"],
        monitor=_unpack_monitor(monitor, MonitorModel, arrays) if monitor else None,
        rejection_reason=manifest.get("rejection_reason"),
        marking=Marking(
            marking["modulation"] and Modulation(**marking["modulation"]), marking["channel_count"]
        ),
        tracked=tuple(Parameter(**parameter) for parameter in manifest.get("tracked", ())),
    )
    if bundle.monitor:
        bundle.monitor.validate(bundle.network.code, len(bundle.parameters))
    _check_metadata(bundle)
    words = evaluate_windows(bundle.network, bundle.golden_ticks)
    check_shape("golden_words", bundle.golden_words, *words.shape)
    count = np.count_nonzero(words != bundle.golden_words)
    check_field("golden_words", count == 0, "equal the network's results", f"{count} mismatched words")
    return bundle


def _check_metadata(bundle: Bundle) -> None:
    """Validate the fields that the golden vectors do not cover."""
    actual, expected = len(bundle.parameters), bundle.network.parameter_count
    check_field("len(parameters)", actual == expected, f"equal parameter_count={expected}", actual)
    scales = {"tick": bundle.tick, "lifetime_s": 1.0 if bundle.lifetime_s is None else bundle.lifetime_s}
    code, marking, count = bundle.network.code, bundle.marking, len(bundle.tracked)
    check_field(
        "len(tracked)", count == code.tracked_count, f"equal tracked_count={code.tracked_count}", count
    )
    is_valid = marking.channel_count in (1, 2) and marking.mark_bits == code.mark_bits
    check_field("marking", is_valid, f"have 1 or 2 channels and mark_bits={code.mark_bits}", marking)
    if marking.modulation:
        scales["marking.modulation.period"] = marking.modulation.period
    named_parameters = {
        f"{name}[{index}]": parameter
        for name in ("parameters", "tracked")
        for index, parameter in enumerate(getattr(bundle, name))
    }
    for field, parameter in named_parameters.items():
        dimension = parameter.dimension
        check_field(f"{field}.name", isinstance(parameter.name, str), "be a string", parameter.name)
        check_field(f"{field}.dimension", dimension in UNITS, f"be one of {', '.join(UNITS)}", dimension)
        scales[f"{field}.high - low"] = parameter.high - parameter.low
    for field, scale in scales.items():
        check_field(field, 1e-100 < scale < 1e100, "be in (1e-100, 1e100)", scale)
    for field, value in asdict(bundle.alarm).items():
        check_field(f"alarm.{field}", abs(value) < 1e100, "be in (-1e100, 1e100)", value)
    rate = bundle.alarm.false_alarm_rate
    check_field("alarm.false_alarm_rate", 0 < rate <= 1, "be in (0, 1]", rate)
    for field, table in (("experiment", bundle.experiment), ("quality", bundle.quality)):
        check_field(field, isinstance(table, dict), "be a JSON object", type(table).__name__)


def _compute_checksum(manifest: dict[str, Any], arrays: Arrays) -> str:
    digest = hashlib.sha256(json.dumps(manifest, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].shape}".encode() + arrays[name].tobytes())
    return digest.hexdigest()
