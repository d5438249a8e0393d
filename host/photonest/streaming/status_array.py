"""An array of statuses that can be compared with labels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from photonest.streaming.status import Status, parse_status

STATUS_LABELS = np.array([status.label for status in Status])
_STATUS_BY_CODE = {int(status): status for status in Status}


class StatusArray(np.ndarray):
    """Values of `Status` as uint8. Comparisons also accept labels such as "ok", and reject unknown ones."""

    __array_priority__ = 1.0  # `np.concatenate` then returns this class.

    def __getitem__(self, index: Any) -> Any:
        return _convert_to_status(super().__getitem__(index))

    def __eq__(self, other: object) -> Any:
        return np.asarray(self) == _convert_to_codes(other)

    def __ne__(self, other: object) -> Any:
        return np.asarray(self) != _convert_to_codes(other)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if "out" in keywords:
            keywords["out"] = tuple(map(_convert_to_codes, keywords["out"]))
        result = getattr(ufunc, method)(*map(_convert_to_codes, inputs), **keywords)
        return _convert_to_status(result) if ufunc in (np.minimum, np.maximum) else result

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        if function.__name__ in ("isin", "in1d", "array_equal"):
            keywords = {name: _convert_to_codes(value) for name, value in kwargs.items()}
            return function(*map(_convert_to_codes, args), **keywords)
        return super().__array_function__(function, types, args, kwargs)

    def tolist(self) -> Any:
        codes = np.asarray(self).tolist()
        if self.dtype != np.uint8 or self.ndim != 1:
            return codes
        return [_STATUS_BY_CODE.get(code, code) for code in codes]


def _convert_to_status(value: Any) -> Any:
    return _STATUS_BY_CODE.get(int(value), value) if type(value) is np.uint8 else value


def _convert_to_codes(value: Any) -> Any:
    """Return `value` with each label replaced by its code, and a `StatusArray` as a plain array."""
    if isinstance(value, str):
        return parse_status(value).value
    if isinstance(value, list | tuple | set | frozenset):
        return [_convert_to_codes(item) for item in value]
    if isinstance(value, np.ndarray):
        return np.array(_convert_to_codes(value.tolist())) if value.dtype.kind in "UO" else np.asarray(value)
    return value
