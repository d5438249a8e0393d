"""The sections' entries as Markdown, with the growth check."""

from timing import format_markdown_table

GROWTH_ALLOWANCE = 1.25
"""Allows for noise, and for an input that exceeds the processor's caches."""
MIN_MEGABYTES = 5
"""Smaller measurements are within the allocator's noise, and are rounded up to this value."""


def format_duration(seconds):
    if seconds >= 0.9995:
        return f"{seconds:,.{2 if seconds < 10 else 1 if seconds < 100 else 0}f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.3g} µs"


def format_section(title, entries):
    parts, tables = [f"### {title}"], {}
    rows = [entry["cells"] for entry in entries if entry["kind"] == "row"]
    for cells in rows + _format_timing_rows(_group_timings(entries)):
        tables.setdefault(tuple(cells), []).append(list(cells.values()))
    parts += [format_markdown_table(header, rows) for header, rows in tables.items()]
    parts += [entry["text"] for entry in entries if entry["kind"] == "note"]
    return "\n\n".join(parts)


def format_growth_summary(entries):
    growths = {row: _compute_growth(runs) for row, runs in _group_timings(entries).items() if len(runs) > 1}
    if not growths:
        return ""
    superlinear = [f"{row[0]} ({row[1]})" for row, growth in growths.items() if _is_superlinear(growth)]
    seconds, memory = (max(growth[index] / growth[0] for growth in growths.values()) for index in (1, 2))
    text = f"Over {len(growths)} rows, time grows at most {seconds:.2f} and memory {memory:.2f} x the input"
    return text + f"; too steeply in {', '.join(superlinear)}" * bool(superlinear) + ". "


def _group_timings(entries):
    rows = {}
    for entry in entries:
        if entry["kind"] == "timing":
            rows.setdefault(tuple(entry["row"]), {})[entry["size"]] = entry
    return rows


def _compute_growth(by_size):
    """The factors by which input, time and memory grow between the two largest sizes."""
    if len(by_size) < 2:
        return None
    smaller, larger = list(by_size.values())[-2:]
    memory = max(larger["megabytes"], MIN_MEGABYTES) / max(smaller["megabytes"], MIN_MEGABYTES)
    return larger["count"] / smaller["count"], larger["seconds"] / smaller["seconds"], memory


def _is_superlinear(growth):
    return max(growth[1:]) > GROWTH_ALLOWANCE * growth[0]


def _format_timing_rows(timings):
    """One row for each feature, with its smallest and its largest input and a column for each interface."""
    costs, labels = {}, {}
    for (feature, interface, unit, baseline), by_size in timings.items():
        runs = list(by_size.values())
        runs = runs[:1] + runs[1:][-1:]
        times = " / ".join(format_duration(run["seconds"]) for run in runs)
        costs.setdefault(feature, {})[interface] = f"{times}, {runs[-1]['megabytes']:,.0f} MB"
        inputs = " / ".join(f"{run['count']:,}" for run in runs)
        baseline_times = " / ".join(format_duration(run["baseline_s"]) for run in runs)
        labels.setdefault(feature, (f"{inputs} {unit}", f"{baseline}: {baseline_times}"))
    return [
        {"feature": feature, "inputs": inputs, **costs[feature], "baseline": baseline}
        for feature, (inputs, baseline) in labels.items()
    ]
