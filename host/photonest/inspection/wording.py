"""Format an inspection as JSON and as text."""

from typing import Any

from photonest.inspection.channels import ChannelStatistics
from photonest.inspection.report import Inspection
from photonest.readers.options import format_channel_name

_SIGNIFICANT_SIGMAS = 4
_UNITS = (("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9), ("ps", 1e-12))


def as_json(inspection: Inspection) -> dict[str, Any]:
    """Convert `inspection` to the dictionary that `photonest inspect --json` prints.

    Args:
        inspection: The result of `inspect_file`.

    Returns:
        JSON-compatible values. Keys that end in `_s` are in seconds, or None for delays in lifetimes.
    """
    channels = {n: _convert_channel(inspection, channel) for n, channel in inspection.channels.items()}
    has_ticks, suitability = inspection.holds == "tags", inspection.suitability
    return {
        "format": inspection.format,
        "holds": "timestamps" if has_ticks else "delays",
        "tick_s": (inspection.sync_period_s or inspection.tick) if has_ticks else None,
        "fine_tick_s": inspection.fine_tick_s,
        "duration_s": _to_seconds(inspection, inspection.duration_ticks),
        "first_ticks": inspection.first_ticks if has_ticks else None,
        "last_tick": inspection.last_tick if has_ticks else None,
        "channels": {format_channel_name(number): entry for number, entry in channels.items()},
        "dropped": dict(inspection.statistics.dropped),
        "loss_counts": dict(inspection.statistics.loss_counts),
        "losses": [loss._asdict() for loss in inspection.statistics.losses],
        "g2_channels": [format_channel_name(number) for number in inspection.pair],
        "offset_s": _to_seconds(inspection, inspection.offset_ticks),
        "offset_sigma_s": _to_seconds(inspection, inspection.offset_sigma_ticks),
        "pulse_period_s": _to_seconds(inspection, inspection.pulse_period_ticks),
        "damage": inspection.damage,
        "warnings": list_warnings(inspection),
        "model": suitability and {"suits": suitability.suits, **vars(suitability)},
    }


def _convert_channel(inspection: Inspection, channel: ChannelStatistics) -> dict[str, Any]:
    duration_s = _to_seconds(inspection, inspection.duration_ticks)
    return {
        "photons": channel.photons,
        "rate_cps": channel.photons / duration_s if duration_s else None,
        "shortest_delay_s": _to_seconds(inspection, _get_shortest_ticks(channel)),
        "dead_time_s": _to_seconds(inspection, channel.dead_ticks),
        "zero_delays": channel.zero_delays,
        "backward_steps": channel.backward_steps,
    }


def as_text(inspection: Inspection) -> str:
    """Return the report that `photonest inspect` prints for `inspection`."""
    lines = [f"Format: {inspection.format}, with {'timestamps' if inspection.holds == 'tags' else 'delays'}"]
    if inspection.sync_period_s and inspection.fine_tick_s:
        period, fine_tick = _format_time(inspection.sync_period_s), _format_time(inspection.fine_tick_s)
        lines.append(f"Tick: sync pulses {period} apart, then {fine_tick}")
    elif inspection.holds == "tags":
        lines.append(f"Tick: {_format_time(inspection.tick)}")
    duration = _format_span(inspection, inspection.duration_ticks)
    lines += [f"Duration: {duration}", "", *_format_channel_table(inspection), ""]
    first, second = map(format_channel_name, inspection.pair)
    if inspection.offset_ticks is not None:
        relation = "lags" if inspection.offset_ticks < 0 else "leads"
        size = _format_span(inspection, abs(inspection.offset_ticks))
        sigma = _format_span(inspection, inspection.offset_sigma_ticks, digits=2)
        lines.append(f"Offset: channel {second} {relation} channel {first} by {size} +/- {sigma}")
    elif first != second:
        lines.append(f"Offset: unknown, because the g2 of channels {first} and {second} has no clear center")
    if dropped := inspection.statistics.dropped:
        lines.append(f"Other records: {', '.join(f'{count} {kind}' for kind, count in dropped.items())}")
    lines += [f"Warning: {warning}." for warning in list_warnings(inspection)]
    if suitability := inspection.suitability:
        conclusion = "suits these data." if suitability.suits else "does not suit these data:"
        lines += ["", f"The model {conclusion}"]
        lines += [f"- {reason}." for reason in suitability.reasons]
        if statuses := suitability.windows_by_status:
            lines.append(f"Windows: {', '.join(f'{count} {label}' for label, count in statuses.items())}")
    return "\n".join(lines).replace("\n\n\n", "\n\n").rstrip()


def list_warnings(inspection: Inspection) -> list[str]:
    loss_lines = inspection.statistics.format_loss_lines()
    lines = inspection.notes + [line[0].lower() + line[1:-1] for line in loss_lines]
    if inspection.damage:
        lines.append("the recording is damaged, and this report covers only the data before the damage")
    for number, channel in inspection.channels.items():
        name = format_channel_name(number)
        if channel.backward_steps:
            lines.append(
                f"channel {name} has {channel.backward_steps} steps backwards in time, the first at record "
                f"{channel.first_backward_record} (counting from 0); estimates stop there"
            )
        if channel.zero_delays:
            lines.append(f"channel {name} has {channel.zero_delays} delays of zero")
    if count := inspection.out_of_order:
        lines.append(f"{count} records step backwards from another channel's; merging sorts them")
    if inspection.pulse_period_ticks:
        period = _format_span(inspection, inspection.pulse_period_ticks)
        lines.append(f"the source appears pulsed, every {period}; models describe continuous drive")
    if len(inspection.channels.keys() - inspection.control_channels) > 1 and not inspection.selected_channels:
        lines.append("several channels are in use; choose the detectors with --channel")
    offset_ticks, offsets_s = inspection.offset_ticks or 0, inspection.offsets_s
    if abs(offset_ticks) > _SIGNIFICANT_SIGMAS * (inspection.offset_sigma_ticks or 0):
        (first, second), names = inspection.pair, list(map(format_channel_name, inspection.pair))
        total_s = offsets_s.get(second, 0) + offset_ticks * inspection.tick
        options = f" --offset {names[0]}={offsets_s[first] * 1e9:g}ns" if first in offsets_s else ""
        options += f" --offset {names[1]}={total_s * 1e9:.5g}ns"
        lines.append(f"the detectors are not aligned; merge them with --channel {','.join(names)}{options}")
    return lines


def _format_channel_table(inspection: Inspection) -> list[str]:
    duration = inspection.duration_ticks * inspection.tick
    rate_unit = "cps" if inspection.in_seconds else "/lifetime"
    rows = [("channel", "photons", f"rate ({rate_unit})", "shortest delay", "dead time")] + [
        (
            format_channel_name(number),
            str(channel.photons),
            f"{channel.photons / duration:.6g}" if duration else "-",
            _format_span(inspection, _get_shortest_ticks(channel)),
            _format_span(inspection, channel.dead_ticks),
        )
        for number, channel in inspection.channels.items()
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)) for row in rows]


def _get_shortest_ticks(channel: ChannelStatistics) -> int | None:
    return int(channel.shortest_ticks[0]) if len(channel.shortest_ticks) else None


def _to_seconds(inspection: Inspection, ticks: float | None) -> float | None:
    return ticks * inspection.tick if ticks is not None and inspection.in_seconds else None


def _format_span(inspection: Inspection, ticks: float | None, digits: int = 4) -> str:
    if ticks is None:
        return "-"
    span = ticks * inspection.tick
    return _format_time(span, digits) if inspection.in_seconds else f"{span:.4g} lifetimes"


def _format_time(time_s: float, digits: int = 4) -> str:
    name, unit_s = next((unit for unit in _UNITS if time_s >= unit[1]), _UNITS[-1])
    return f"{float(f'{time_s / unit_s:.{digits}g}'):g} {name}"
