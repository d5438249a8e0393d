"""The page's method and tables."""

import numpy as np

from photonest.reports.page import Section, Table, format_table
from photonest.studies.step_cache import Results
from photonest.studies.tls.configuration import DETUNINGS, PRIOR, WINDOW

TITLE = "Deep ensembles on the two-level system"
INTRODUCTION = (
    'The experiments of "Quantum parameter estimation with uncertainty quantification from continuous '
    'measurement data using neural network ensembles", sections III and V, repeated on fresh simulations. '
    "Figures keep the paper's numbers."
)


def build_sections(results: Results) -> list[Section]:
    sizes = results["sizes"]
    method = (
        f"A record is {WINDOW} delays from a two-level emitter whose drive equals its decay rate. Every "
        f"estimator has the prior {list(PRIOR)}, as the paper's data set does. The paper's test is "
        f"{sizes['test_records']:,} records on {len(DETUNINGS)} detunings from 0 to {DETUNINGS[-1]}. "
        "Bayes is the best estimator only over the whole prior, so the excess over it is measured on as many "
        "records again from there. The paper's networks share the settings that did best in "
        f"{sizes['trials']} trials of a single network, scored on held-out training records. sbi learns from "
        "the same simulations as the default model. On the prior [0, 2.1] our model is the shipped one, and "
        "sbi has as many simulations of its own."
    )
    tuned = [
        (key, ", ".join(part if isinstance(part, str) else f"{part:.3g}" for part in np.ravel(value)))
        for section in results["tuned"].values()
        for key, value in section.items()
    ]
    csim = results["c_simulation"]
    firmware = (
        f"The 8-bit ensemble's C simulation differs from its integer model in {csim['mismatches']} of "
        f"{csim['windows']:,} windows."
    )
    return [
        Section("Method", [method, Table(("Tuned setting", "Value"), tuned)]),
        Section("Estimators", [_tabulate_estimators(results), _tabulate_narrow_prior(results), firmware]),
        Section("Inference", [_tabulate_inference(results["inference"])]),
    ]


def _tabulate_estimators(results: Results) -> Table:
    columns = {
        "estimator": "{name}",
        "records": "{models[records]:,.0f}",
        "training (CPU s)": "{models[training_cpu_s]:,.0f}",
        "stored bits": "{models[stored_bits]:,.0f}",
        "RMSE": "{clean[rmse]:.4f}",
        "RMSE under jitter": "{jitter[rmse]:.4f}",
        "excess RMSE": "{prior[excess]:.2%} ± {prior[excess_standard_error]:.2%}",
        "mean absolute error": "{prior[mean_absolute_error]:.4f}",
        "95% coverage": "{prior[coverage_95]:.1%}",
    }
    groups, names = ("models", "clean", "jitter", "prior"), ["bayes", *results["models"]]
    return format_table(
        columns,
        ({"name": name} | {group: results[group].get(name, {}) for group in groups} for name in names),
        "The two RMSEs are on the paper's test, and the last three columns over the prior. Training leaves "
        "out simulation and tuning. The 8-bit ensemble's bits are those of its folded table.",
    )


def _tabulate_narrow_prior(results: Results) -> Table:
    rows = [(name, f"{errors['excess']:.2%}") for name, errors in results["narrow_prior"].items()]
    return Table(
        ("estimator", "excess RMSE"), rows, "On the prior [0, 2.1], where default is the shipped model."
    )


def _tabulate_inference(inference: Results) -> Table:
    columns = {
        "method": "{name}",
        "one record (CPU s)": "{cpu_s[0]:.2g}",
        "records": "{record_count:,}",
        "each of these (CPU s)": "{cpu_s_per_record:.2g}",
        "RMSE on these": "{rmse:.4f}",
        "Bayes's RMSE": "{bayes_rmse:.4f}",
    }
    abc = inference["abc"]
    return format_table(
        columns,
        (row | {"name": name, "record_count": row["records"][-1]} for name, row in inference.items()),
        f"ABC has {abc['library']:,} records and the published threshold, 9. With the threshold tuned to "
        f"{abc['tuned_threshold']:.2f}, its RMSE is {abc['tuned_rmse']:.4f}.",
    )
