"""The paper's claims, each with a criterion and the measurement that decides it."""

from collections.abc import Iterable, Iterator
from itertools import combinations, compress, pairwise

import numpy as np

from photonest.studies.claims import Claim
from photonest.studies.qgan.experiments import SPACE, SWEPT_ERRORS
from photonest.studies.qgan.results import QganStudyResults
from photonest.studies.qgan.tables import format_mean_and_std, format_number
from photonest.support.arrays import Float64Array

_HARMFUL_ERROR_RATE, _INSTABILITY_MARGIN = 0.06, 0.01
_CONVERGENCE_CRITERION = "the mean KL halves, and its last two tenths differ by under 20% or 0.001"
_OVERLAP_CRITERION = "the bands of one standard deviation overlap"


def check_claims(results: QganStudyResults) -> list[Claim]:
    checks = (_check_training_claims, _check_instability_claims, _check_mitigation_claims, _check_gate_claims)
    return [claim for check in checks for claim in check(results)]


def has_converged(histories: Float64Array) -> bool:
    mean = histories.mean(0)
    previous, last = (part.mean() for part in np.array_split(mean, 10)[-2:])
    return bool(last < mean[0] / 2 and abs(last - previous) < max(0.2 * previous, 0.001))


def is_consistent(first: Float64Array, second: Float64Array) -> bool:
    return bool(abs(first.mean() - second.mean()) <= first.std(ddof=1) + second.std(ddof=1))


def is_increasing(first: Float64Array, second: Float64Array) -> bool:
    """Return whether the mean of `second` exceeds that of `first` by more than two standard errors."""
    variance = first.var(ddof=1) / len(first) + second.var(ddof=1) / len(second)
    return bool(second.mean() - first.mean() > 2 * np.sqrt(variance))


def _is_different(first: Float64Array, second: Float64Array) -> bool:
    return is_increasing(first, second) or is_increasing(second, first)


def _format_list(values: Iterable[float]) -> str:
    return ", ".join(map(format_number, values))


def _check_training_claims(results: QganStudyResults) -> Iterator[Claim]:
    median = float(np.median(results.ring["kl"]))
    kls, histories = results.many["kl"], results.many["kl_history"]
    importances = results.scan["importances"]
    rate_importances = [importance["generator_rate"] for importance in importances]
    yield Claim(
        "Without noise the generator learns the profile (Fig. 1b)",
        "the median KL is at most 0.002",
        f"{format_number(median)}; minimum {format_number(results.ring['floor'][0])}",
        median <= 0.002,
    )
    yield Claim(
        "With good hyperparameters it converges at p = 0.01, 0.05 and 0.1 (Fig. 2)",
        f"on new seeds, {_CONVERGENCE_CRITERION}",
        f"from {_format_list(histories[..., 0].mean(1))} to {_format_list(kls.mean(1))}",
        all(map(has_converged, histories)),
    )
    yield Claim(
        "Even then the KL rises with p (Fig. 2)",
        "each step up is over two standard errors",
        f"{_format_list(kls.mean(1))}; minima {_format_list(results.many['floor'])}",
        all(is_increasing(*pair) for pair in pairwise(kls)),
    )
    yield Claim(
        "The generator's learning rate matters most (Fig. 3)",
        "it has the largest fANOVA share at each p",
        "; ".join(f"{name.replace('_', ' ')} {_format_list(s[name] for s in importances)}" for name in SPACE),
        all(importance["generator_rate"] == max(importance.values()) for importance in importances),
    )
    yield Claim(
        "It matters more as p grows (Fig. 3)",
        "its share rises at each step",
        _format_list(rate_importances),
        all(low < high for low, high in pairwise(rate_importances)),
    )


def _check_instability_claims(results: QganStudyResults) -> Iterator[Claim]:
    pairs = list(zip(results.few["kl"], results.many["kl"], strict=True))
    kls = results.many["kl"]
    is_unstable = (kls > np.median(kls, axis=1, keepdims=True) + _INSTABILITY_MARGIN).astype(float)
    yield Claim(
        "More repetitions change neither the mean nor the spread (Fig. 4)",
        "at each p the means are within two standard errors and the deviations within a factor of 2",
        "; ".join(" against ".join(map(format_mean_and_std, pair)) for pair in pairs),
        all(not _is_different(a, b) and 0.5 <= a.std(ddof=1) / b.std(ddof=1) <= 2 for a, b in pairs),
    )
    yield Claim(
        "Unstable runs occur at one rate, whatever p (Fig. 4)",
        f"at each p some runs end {_INSTABILITY_MARGIN} above the median, "
        "at rates within two standard errors",
        f"{', '.join(str(int(count)) for count in is_unstable.sum(1))} of {is_unstable.shape[1]} runs",
        bool(is_unstable.any(1).all())
        and not any(_is_different(a, b) for a, b in combinations(is_unstable, 2)),
    )


def _check_mitigation_claims(results: QganStudyResults) -> Iterator[Claim]:
    noise_free, is_small = results.noise_free, np.array(SWEPT_ERRORS) < _HARMFUL_ERROR_RATE
    noisy, bf, ibf = (results.get_sweep_rows(name) for name in ("none", "bf", "ibf"))
    means, lower_bounds = noisy.mean(1), results.get_sweep_rows("none", "floor")
    is_overlapping = np.array([is_consistent(noise_free, kls) for kls in noisy])
    overlapping_rates = ", ".join(map(str, compress(SWEPT_ERRORS, is_overlapping))) or "none"
    is_restored = [all(is_consistent(noise_free, kls) for kls in pair) for pair in zip(bf, ibf, strict=True)]
    is_equivalent = [is_consistent(*pair) for pair in zip(bf, ibf, strict=True)]
    yield Claim(
        "Readout errors under 6% seem to help (Fig. 5a)",
        "the mean KL is below the noise-free one at each such p",
        f"{_format_list(means[is_small])} against {format_number(noise_free.mean())}",
        bool((means[is_small] < noise_free.mean()).all()),
    )
    yield Claim(
        "Readout errors under 6% do no significant harm (Fig. 5a)",
        f"against no noise, {_OVERLAP_CRITERION} at each such p",
        f"overlap at p = {overlapping_rates}; minima {_format_list(lower_bounds[is_small])}",
        bool(is_overlapping[is_small].all()),
    )
    yield Claim(
        "From 6% they make the result worse (Fig. 5a)",
        "the band lies above the noise-free one at each such p",
        f"{_format_list(means[~is_small])}; minima {_format_list(lower_bounds[~is_small])}",
        bool((~is_overlapping & (means > noise_free.mean()))[~is_small].all()),
    )
    yield Claim(
        "Both mitigations bring back the noise-free result (Fig. 5a)",
        f"against no noise, {_OVERLAP_CRITERION} at each p",
        f"overlap at {sum(is_restored)} of {len(is_restored)}; at p = {SWEPT_ERRORS[-1]}, BF "
        f"{format_mean_and_std(bf[-1])} "
        f"and IBF {format_mean_and_std(ibf[-1])} against {format_mean_and_std(noise_free)}",
        all(is_restored),
    )
    yield Claim(
        "BF and IBF agree (Fig. 5a)",
        f"{_OVERLAP_CRITERION} at each p",
        f"overlap at {sum(is_equivalent)} of {len(is_equivalent)}",
        all(is_equivalent),
    )


def _check_gate_claims(results: QganStudyResults) -> Iterator[Claim]:
    kls, lower_bounds = results.gates["kl"], results.gates["floor"]
    is_converged = [has_converged(histories) for histories in results.gates["kl_history"]]
    summaries = [
        f"{'converges' if value else 'does not converge'}, {format_number(mean)} "
        f"(minimum {format_number(bound)})"
        for value, mean, bound in zip(is_converged, kls.mean(1), lower_bounds, strict=True)
    ]
    final_kls = list(map(format_mean_and_std, kls))
    yield Claim(
        "With 10 discriminator steps, 300 epochs are enough (Fig. 5b)",
        f"without gate errors, {_CONVERGENCE_CRITERION}",
        f"no noise {summaries[0]}; readout {summaries[1]}",
        all(is_converged[:2]),
    )
    yield Claim(
        "With 2.5% readout and 1.5% gate error the final KL agrees with the noise-free one (Fig. 5b)",
        f"against no noise, {_OVERLAP_CRITERION} in each case",
        "no noise {}; readout {}; with gates {}; with BF {}".format(*final_kls),
        all(is_consistent(kls[0], other) for other in kls[1:]),
    )
    yield Claim(
        "A gate error of 1.5% prevents convergence (Fig. 5b)",
        "neither case with gate errors converges",
        f"unmitigated {summaries[2]}; with BF {summaries[3]}",
        not any(is_converged[2:]),
    )
