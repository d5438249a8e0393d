"""The page's tables and its account of the method."""

from photonest.reports.page import Block, Section, Table
from photonest.studies.qgan import experiments
from photonest.studies.qgan.experiments import PAPER, SCANNED_ERRORS, SPACE, SWEPT_ERRORS, QganSizes
from photonest.studies.qgan.results import QganStudyResults
from photonest.support.arrays import Float64Array

_KL_RESOLUTION = 1e-6
"""The resolution of the search for a lower bound."""


def format_number(value: float) -> str:
    if value < _KL_RESOLUTION:
        return f"<{_KL_RESOLUTION:.6f}"
    return f"{float(f'{value:.2g}'):.7f}".rstrip("0").rstrip(".")


def format_mean_and_std(values: Float64Array) -> str:
    return f"{format_number(values.mean())} ± {format_number(values.std(ddof=1))}"


def build_sections(results: QganStudyResults, sizes: QganSizes) -> list[Section]:
    tables = [_tabulate_sweep(results), _tabulate_cases(results)]
    return [Section("Final and minimum KL", tables), Section("Method", _describe_method(results, sizes))]


def _tabulate_sweep(results: QganStudyResults) -> Table:
    names = experiments.MITIGATIONS
    kls = [map(format_mean_and_std, results.get_sweep_rows(name)) for name in names]
    noiseless = [map(format_number, results.get_sweep_rows(name, "noiseless_kl").mean(1)) for name in names]
    lower_bounds = map(format_number, results.get_sweep_rows("none", "floor"))
    return Table(
        ("p", "No mitigation", "Its minimum", "BF", "IBF", "Noiseless: none", "BF", "IBF"),
        list(zip(map(str, SWEPT_ERRORS), kls[0], lower_bounds, *kls[1:], *noiseless, strict=True)),
        f"Fig. 5a. Without noise the KL is {format_mean_and_std(results.noise_free)}, and its minimum is "
        f"{format_number(results.sweep['floor'][0])}. The last three "
        "columns remove the noise after training.",
    )


def _tabulate_cases(results: QganStudyResults) -> Table:
    cases = [("exact, ring", results.ring, 0), ("exact, line", results.line, 0)]
    cases += [(label, results.gates, index) for index, label in enumerate(experiments.GATE_CASES)]
    rows = []
    for label, step, index in cases:
        means = [format_number(step[name][index].mean()) for name in ("floor", "raw_kl", "noiseless_kl")]
        rows.append([label, format_mean_and_std(step["kl"][index]), *means])
    return Table(("Case", "KL", "Minimum KL", "Raw KL", "Noiseless KL"), rows, "Figs. 1b and 5b.")


def _describe_method(results: QganStudyResults, sizes: QganSizes) -> list[Block]:
    pairs = zip(SCANNED_ERRORS, results.scan["best"], strict=True)
    best_configs = {f"p = {p} (Fig. 4)": best for p, best in pairs}
    best_configs["all three p (Figs. 1b, 5a)"] = results.scan["best_for_all"]
    best_configs["10 discriminator steps (Fig. 5b)"] = results.gate_scan["best_for_all"]
    return [
        f"Three qubits in a ring, depth {PAPER['depth']}. Each epoch measures every circuit with "
        f"{PAPER['shots']} shots, and gradients come from the parameter-shift rule; Fig. 1b uses exact "
        f"probabilities. BF measures each basis state {PAPER['calibration_shots']} times, anew for each "
        "repetition, and IBF uses the exact error rates. KL is taken without shot noise, and ± is one "
        "standard deviation over repetitions.",
        f"The scan tries {sizes.trials} random settings, {sizes.trial_repetitions} times each, for "
        f"{sizes.epochs} epochs with one discriminator step. Fig. 5b has its own scan of "
        f"{sizes.gate_trials} settings, for {sizes.gate_epochs} epochs. Every later figure uses new seeds.",
        "The minimum KL is found by minimizing it directly, through whatever noise is not mitigated. "
        "The circuit and the noise cause the KL up to that minimum, and training causes the excess over it.",
        Table(
            ("Best for", *(name.replace("_", " ") for name in SPACE)),
            [(label, *(f"{best[name]:.4g}" for name in SPACE)) for label, best in best_configs.items()],
        ),
    ]
