"""Formats the content of report.json as a page."""

from typing import Any

from photonest.evaluation import plots
from photonest.evaluation.plots import STYLES, format_label
from photonest.evaluation.summary import Report, describe_bayes_cost, format_baseline_rows, is_bayes_omitted
from photonest.reports.page import Block, Notice, Page, Plot, Section, Table
from photonest.support.units import DisplayUnit


def build_report_page(report: Report) -> Page:
    notices: list[Block] = [Notice(warning["message"]) for warning in report["warnings"]]
    sections = [
        Section("Warnings", notices or ["None."]),
        _build_accuracy_section(report),
        *_build_baselines_section(report),
        _build_error_bars_section(report),
        *_build_posterior_section(report),
        *_build_lengths_section(report),
        *_build_sensitivity_section(report),
        _build_drift_section(report),
        _build_setup_section(report),
    ]
    introduction = (
        f"The integer model, as the firmware runs it, on {report['records']:,} fresh simulated windows of "
        f"{report['window']:,} delays (seed {report['seed']}). Every parameter and nuisance is drawn "
        "uniformly from its range."
    )
    return Page(f"Evaluation of model {report['design_id']}", introduction, sections)


def _build_accuracy_section(report: Report) -> Section:
    parameters = report["parameters"]
    first_entry = next(iter(parameters.values()))
    rows = []
    for name, entry in parameters.items():
        errors = [*(metrics["rmse"] for metrics in entry["estimators"].values()), entry["prior_sigma"]]
        cells = [f"{error * entry['unit']['per_model_unit']:#.4g}" for error in errors]
        rows.append([format_label(name, entry["unit"]), *cells])
    blocks: list[Block] = [
        Table(
            ["RMSE of", *(STYLES[estimator]["label"] for estimator in first_entry["estimators"]), "no data"],
            rows,
            "Over the whole range. The count-rate estimator is the best function of a window's duration. "
            "With no data, one answers the middle of the range.",
        ),
        *_describe_conditions(report),
        _describe_bayes(report),
        "The unbiased Cramér-Rao bound holds only for estimators without bias. The network knows the range "
        "and leans towards its middle, so it can lie below that curve. The biased bound is the least RMSE "
        "that the network's own bias allows. Its slope is measured between bins, so it can lie a little "
        "above the error. Both bounds account for the other parameters and the nuisances.",
    ]
    if first_entry["cramer_rao"]["method"] == "filter":
        blocks.append(
            "Here both bounds come from the quantum filter's score on simulated records, with other "
            "quantities at the middle of their ranges. Each point has a sampling error of a few percent."
        )
    if not first_entry["cramer_rao"]["exact"]:
        blocks.append(
            "Here both bounds are approximations. They come from the simulated distribution of single "
            "delays, taken as independent, with other quantities at the middle of their ranges."
        )
    blocks += [
        Plot(plots.plot_error_figure(name, entry), f"Error and bias against the true {name}.")
        for name, entry in parameters.items()
    ]
    pairs = [
        [name, other, f"{correlation:.2f}"]
        for name, entry in parameters.items()
        for other, correlation in entry["correlation_with"].items()
    ]
    if pairs:
        caption = "Median over the first one's range. At 1, the data fix only a combination of the two."
        blocks.append(Table(["parameter", "other quantity", "correlation"], pairs, caption))
    return Section("Accuracy", blocks)


def _describe_conditions(report: Report) -> list[str]:
    paragraphs = []
    if "modulation" in report["experiment"]:
        paragraphs.append(
            "The lock-in is the best function of (r0 - r1) / (r0 + r1), where r0 and r1 are the rates in "
            "the two phases of the modulation. The total count rate cannot give the sign of a detuning; the "
            "figures omit it where its error is far above the lock-in's."
        )
    for name, entry in report["tracked"].items():
        unit = DisplayUnit(**entry["unit"])
        std = unit.append_to(f"{entry['known_std'] * unit.per_model_unit:.2g}")
        paragraphs.append(
            f"{name} is tracked. The network, exact Bayes and the bounds get one measurement of it with a "
            f"standard deviation of {std}, the smallest that the network's input can state. The columns and "
            f"curves marked unknown are for the start of a stream, when only the range of {name} is known. A "
            "stream's error lies between the two, nearer the second if the quantity changes fast."
        )
    return paragraphs


def _describe_bayes(report: Report) -> str:
    bayes = report["bayes"]
    if is_bayes_omitted(report):
        return describe_bayes_cost(bayes)
    if bayes["is_resolved"]:
        text = "No estimator has a smaller RMSE over the whole range than exact Bayes, except by chance."
    else:
        text = "The posterior is narrower than the spacing of its points, so Bayes's RMSE is an upper bound."
    if bayes["method"] == "filter":
        return (
            f"{text} Here it needs the quantum filter, so the table under Other methods compares it with the "
            f"network on {report['baselines']['bayes']['records']:,} of the records. "
            "--baseline bayes --baseline-records N sets that count."
        )
    if bayes["reduction_error"]:
        text += (
            " Here it treats the delays as independent. Measured against the quantum filter, that loses at "
            f"most {max(bayes['reduction_error'], 1e-4):.2%} of the information."
        )
    return text


def _build_baselines_section(report: Report) -> list[Section]:
    rows = format_baseline_rows(report)
    headings = ["method", "parameter", "records", "its RMSE", "network's RMSE", "ratio", "its 95% coverage"]
    caption = (
        "Both errors in a row are on the same records. The ratio is the network's RMSE over the method's, "
        "with its standard error. A few records give only a rough figure."
    )
    table = Table([*headings, "set-up (CPU s)", "a record (CPU s)"], rows, caption)
    return [Section("Other methods", [table])] if rows else []


def _build_error_bars_section(report: Report) -> Section:
    blocks: list[Block] = [
        "Coverage is how often the interval about the estimate holds the true value. Error bars are "
        "calibrated over the whole range. At a single value even exact Bayes leaves the band, most of all "
        "near the ends; so it does at low levels when its posterior is not Gaussian."
    ]
    for name, entry in report["parameters"].items():
        coverage = entry["estimators"]["network"]["coverage_95"]
        caption = f"Over the whole range of {name}, the network's 95% intervals cover {coverage:.1%}."
        for tracked_name in report["tracked"]:
            unknown_coverage = entry["estimators"]["unknown_network"]["coverage_95"]
            caption += f" While {tracked_name} is unknown, they cover {unknown_coverage:.1%}."
        blocks.append(Plot(plots.plot_coverage_figure(name, entry), caption))
    return Section("Error bars", blocks)


def _build_posterior_section(report: Report) -> list[Section]:
    if not (posterior := report.get("posterior")):
        return []
    [(name, entry)] = report["parameters"].items()
    errors = {
        f"{estimate}_{key}": f"{estimate}'s {label}"
        for estimate in ("mean", "mode")
        for key, label in (("rmse", "RMSE"), ("median_error", "median error"))
    }
    coverages = {
        "coverage_68": "68% interval",
        "coverage_95": "95% interval",
        "sigma_coverage_95": "mean ± 1.96 sigma",
    }
    rows = [
        [
            group,
            f"{metrics['fraction']:.1%}",
            *(f"{metrics[key] * entry['unit']['per_model_unit']:#.3g}" for key in errors),
            *(f"{metrics[key]:.1%}" for key in coverages),
        ]
        for group, metrics in posterior["windows"].items()
    ]
    introduction = (
        "This model gives the whole posterior, so the network's coverage in this report is that of its "
        "central intervals. A window is ambiguous if its posterior has separate peaks, or if its mean is an "
        "improbable value. Its row is then never ok: read the mode and the intervals instead of the mean."
    )
    caption = f"The errors in {format_label(name, entry['unit'])}, and the coverage of each kind of interval."
    table = Table(["windows", "fraction", *errors.values(), *coverages.values()], rows, caption)
    return [Section("Posterior", [introduction, table])]


def _build_lengths_section(report: Report) -> list[Section]:
    if not (by_length := report["by_length"]):
        return []
    blocks = [
        Plot(plots.plot_length_figure(name, entry["unit"], by_length), f"Error in {name} over its range.")
        for name, entry in report["parameters"].items()
    ]
    return [Section("Window length", blocks)]


def _build_sensitivity_section(report: Report) -> list[Section]:
    units = {name: entry["unit"] for name, entry in report["parameters"].items()}

    def format_row(entry: dict[str, Any]) -> list[str]:
        alarm_delay, min_windows = entry["median_windows_to_alarm"], entry["least_windows"]
        no_alarm = f"over {entry['windows_per_run']:,}" if entry["is_harmful"] else "no alarm: harmless"
        return [
            entry["description"],
            *(f"{entry['bias'][name] * unit['per_model_unit']:+.3g}" for name, unit in units.items()),
            f"{entry['error_bars']:.1f}",
            no_alarm if alarm_delay is None else f"{alarm_delay:,.0f}",
            f"{min_windows:,.0f}" if min_windows < 1e7 else "over 10,000,000",
        ]

    biases = [format_label(f"bias of {name}", unit) for name, unit in units.items()]
    headings = ["fault", *biases, "error in error bars", "windows to the alarm", "least for any method"]
    rows = list(map(format_row, report["drift"]["sensitivity"]))
    introduction = (
        "Each fault is shown at the smallest size that causes an error of one error bar, near the middle of "
        "the trained range; a fault twice as large needs about a quarter of the windows. Rows before the "
        "alarm carry the bias. The last column is ln(1 / false-alarm rate) over the divergence of a window's "
        "delays, taken as independent, from those of the most similar nominal setting."
    )
    if "modulation" in report["experiment"]:
        introduction += (
            " The phase check also reads arrival times, so it can find a phase error sooner than that. It "
            "runs in this table, but not on the independent records of the next section."
        )
    table = Table(headings, rows, "Windows to the alarm are the median of 5 runs that start with the fault.")
    return [Section("What a fault costs, and how soon it is detected", [introduction, table])] if rows else []


def _build_drift_section(report: Report) -> Section:
    drift = report["drift"]
    windows, fractions = drift["windows_per_run"], drift["healthy"]["status_shares"]

    def format_row(name: str, fault: dict[str, Any]) -> list[str]:
        start = [name.replace("_", " "), str(fault["runs"])]
        if not fault["runs"]:
            return [*start, *["not simulable"] * 5]
        alarm_delay = fault["median_windows_to_alarm"]
        return [
            *start,
            f"{fault['auroc']:.3f}",
            f"over {windows}" if alarm_delay is None else f"{alarm_delay:g}",
            f"{fault['share_of_runs_alarmed']:.0%}",
            f"{fault['share_ok']:.1%}",
            f"{fault['median_evidence_nats']:,.1f}",
        ]

    def build_table(heading: str, trained_on: bool) -> Table:
        columns = ["runs", "AUROC", "median windows to alarm", "runs alarmed", "passing as ok"]
        rows = [format_row(name, f) for name, f in drift["faults"].items() if f["trained_on"] == trained_on]
        return Table([heading, *columns, "evidence (nats)"], rows)

    introduction = (
        f"Each run is {windows} windows of one fault, at a random setting and size, so a few runs give only "
        "a rough estimate (--records adds more). AUROC is the probability that an anomalous window scores "
        "above a nominal one: 0.5 is chance level. Windows to the alarm (drift or out_of_range) count from "
        "the onset of the fault. The fraction passing as ok is for runs that start with the fault. Evidence "
        "is the divergence of one window's delays from the nearest nominal distribution, independent of the "
        "network: near 0, the alarm needs far more windows than these runs have."
    )
    caption = (
        f"False alarms in these {report['records']:,} windows: {drift['healthy']['alarms']}. The "
        f"alarm is set for at most one in {1 / drift['false_alarm_rate']:,.0f}."
    )
    cells = [f"{fraction:.2%}" for fraction in fractions.values()]
    statuses = Table(["status", *fractions], [["no fault", *cells]], caption)
    tables = [build_table("kinds trained on", True), build_table("kinds never trained on", False), statuses]
    return Section("Large faults", [introduction, *tables])


def _build_setup_section(report: Report) -> Section:
    def describe_range(value: Any) -> str:
        if not isinstance(value, dict):
            return str(value)
        [(role, (low, high))] = value.items()
        return f"{low} to {high} ({role})"

    rows = [
        [f"{section}.{key}", describe_range(value)]
        for section, keys in report["experiment"].items()
        for key, value in keys.items()
        if value or section == "system"
    ]
    return Section("The simulated set-up", [Table(["quantity", "value"], rows)])
