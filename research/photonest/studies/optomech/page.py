"""The study's claims and tables."""

from collections.abc import Iterator
from typing import Any

from photonest.reports.page import Section, Table, format_table
from photonest.studies.claims import Claim
from photonest.studies.optomech.configuration import PUBLISHED_RECORD_PASSES
from photonest.studies.optomech.figures import LABELS, build_plots
from photonest.studies.step_cache import Results
from photonest.studies.study import Study

_TITLE = "Optomechanics: networks against ABC"
_INTRODUCTION = (
    "A driven cavity with a moving mirror emits correlated photons, whose likelihood is costly. "
    "Every method estimates the detuning, between -10 and 0 cavity decay rates, from the same fresh records "
    "of 80 delays, each from the ground state. "
    "The drive, damping, bath, efficiency and cut-offs are a fit to the published library."
)
_SIGMA_DEFINITION = (
    "The estimate is the posterior's mean and sigma is its standard deviation. Where the posterior has "
    "several peaks, the mean lies between them and sigma measures their distance. Errors are then not "
    "Gaussian, so use the rows' 68% and 95% intervals, whose coverage `photonest evaluate` reports."
)


def publish_results(study: Study, results: Results) -> dict[str, Any]:
    fit = f"Fit: {results['shipped']['fit']}."
    steady = _describe_steady_state(results["error_bars"])
    sections = [
        Section("Methods", [_tabulate_methods(results), _describe_budgets(results), fit]),
        Section(
            "The shipped model on a running stream",
            [steady, _SIGMA_DEFINITION, _tabulate_error_bars(results)],
        ),
    ]
    claims = {"The paper's CNN": check_cnn_claims(results)}
    return study.publish(_TITLE, _INTRODUCTION, claims, build_plots(results), results, sections)


def check_cnn_claims(results: Results) -> Iterator[Claim]:
    methods, firmware = results["methods"], results["cnn_firmware"]
    counts = " and ".join(f"{count} in {stage}" for stage, count in firmware["mismatches"].items())
    yield _check_rmse_claim("It beats the paper's ABC", methods["cnn"], methods["abc"])
    yield Claim(
        "A member runs exactly as hls4ml firmware",
        "no output differs from Brevitas's, and the outputs vary",
        f"mismatches on {firmware['records']} records: {counts}",
        not any(firmware["mismatches"].values()) and firmware["distinct_outputs"] > 1,
    )


def _check_rmse_claim(statement: str, method: Results, reference: Results, max_ratio: float = 1.0) -> Claim:
    ratio = method["rmse"] / reference["rmse"]
    measured = f"RMSE {method['rmse']:.3f} against {reference['rmse']:.3f}, a ratio of {ratio:.3f}"
    return Claim(statement, f"a ratio of at most {max_ratio:g}", measured, ratio <= max_ratio)


def _tabulate_methods(results: Results) -> Table:
    columns = {
        "Method": "{label}",
        "RMSE": "{rmse:.3f} ± {rmse_standard_error:.3f}",
        "Mean absolute error": "{mean_absolute_error:.3f}",
        "95% coverage": "{coverage_95:.1%}",
        "Weights": "{weights:,}",
        "Training, CPU s": "{training_cpu_s:.0f}",
        "CPU µs a record": "{cpu_us:,.1f}",
    }
    methods = results["methods"]
    rows = (
        methods[name] | {"label": label, "cpu_us": 1e6 * methods[name]["cpu_s_per_record"]}
        for name, label in LABELS.items()
    )
    return format_table(columns, rows, f"On {methods['abc']['records']:,} records, on one core.")


def _describe_budgets(results: Results) -> str:
    config, abc, tuned = results["sizes"]["cnn"], results["methods"]["abc"], results["methods"]["tuned_abc"]
    gpu = results["methods"]["cnn"]["gpu"]
    sample_count = config["schedule"]["steps"] * config["schedule"]["batch"]
    return (
        f"The methods trained here draw on one set of {results['training_records']:,} records. "
        f"Each of the CNN's {config['members']} members, with channels {config['channels']}, "
        f"learned from {sample_count:,} of them: {sample_count / PUBLISHED_RECORD_PASSES:.2%} "
        "of the published training, "
        + (f"with a GPU ({gpu}) whose time is not counted. " if gpu else "since no GPU passed the probe. ")
        + f"The paper's ABC draws {abc['draws']:,}. The stronger ABC chose {tuned['bins']} bins and a "
        f"threshold of {tuned['threshold']:.2f} on validation records."
    )


def _describe_steady_state(steady: Results) -> str:
    return (
        "The shipped model is trained on windows of a running stream, not on the records above. "
        f"On {steady['records']:,} such windows, its RMSE is {steady['rmse']:.3f}, and "
        f"{steady['coverage_95']:.1%} of its errors are within 1.96 sigma."
    )


def _tabulate_error_bars(results: Results) -> Table:
    columns = {
        "Sigma": "{sigmas[0]:g} to {sigmas[1]:g}",
        "Its rms": "{rms_sigma:.2f}",
        "RMSE": "{rmse:.2f}",
        "Share of records": "{share:.1%}",
        "Within 1 sigma": "{coverage_68:.1%}",
        "Within 1.96": "{coverage_95:.1%}",
        "Share of squared error": "{share_of_squared_error:.1%}",
    }
    calibration = results["error_bars"]
    caption = f"On {calibration['records']:,} records, by the size of sigma."
    return format_table(columns, calibration["by_size"], caption)
