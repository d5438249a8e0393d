"""The paper's claims, each with a criterion and the measured values."""

from collections.abc import Iterator

import numpy as np

from photonest.studies.claims import Claim, check_ratio
from photonest.studies.step_cache import Results
from photonest.studies.tls.configuration import DETUNINGS, LABEL_NOISE, PUBLISHED_RMSE

_PUBLISHED_BYTES = 8800


def _get_rmses(metrics: Results) -> dict[str, float]:
    return {name: entry["rmse"] for name, entry in metrics.items()}


def check_paper_claims(results: Results) -> Iterator[Claim]:
    clean, jitter = _get_rmses(results["clean"]), _get_rmses(results["jitter"])
    noisy, noisy_single = (results["clean"][f"{name}, label noise"] for name in ("ensemble", "single"))
    max_rmse = noisy["rmse_by_detuning"].max()
    lower_variance_count = int((noisy["variance_by_detuning"] < noisy_single["variance_by_detuning"]).sum())
    single_criterion = "one tuned network on these records is within 5% of Bayes's RMSE"
    weights = results["models"]["ensemble"]["stored_bits"] // 32
    yield _check_published_curve("Bayes", results["clean"]["bayes"])
    yield _check_published_curve("The paper's ensemble", results["clean"]["ensemble"])
    yield check_ratio("1% of the data suffices", single_criterion, clean["single"], clean["bayes"], 1.05)
    yield Claim(
        "The ensemble is no worse than one network",
        "its RMSE is no higher, without jitter and trained with it",
        f"{clean['ensemble']:.4f} against {clean['single']:.4f}; "
        f"{jitter['ensemble, jitter']:.4f} against {jitter['single, jitter']:.4f}",
        clean["ensemble"] <= clean["single"] and jitter["ensemble, jitter"] <= jitter["single, jitter"],
    )
    yield Claim(
        "It is robust to label noise",
        f"its RMSE is below the noise, {LABEL_NOISE}, at every detuning",
        f"at most {max_rmse:.3f}",
        max_rmse < LABEL_NOISE,
    )
    yield Claim(
        "With label noise it varies less than one network",
        "its variance is lower at most detunings",
        f"at {lower_variance_count} of {len(DETUNINGS)}",
        lower_variance_count > len(DETUNINGS) / 2,
    )
    yield Claim(
        "Adversarial training helps under jitter",
        "its RMSE is below the single network's and the plain ensemble's",
        f"{jitter['ensemble, adversarial']:.3f} against {jitter['single']:.3f} and {jitter['ensemble']:.3f}",
        jitter["ensemble, adversarial"] < min(jitter["single"], jitter["ensemble"]),
    )
    yield _check_variance_rises("as the drive drifts", results["omegas"], "Ω", nominal=1)
    yield _check_variance_rises("with jitter", results["jitters"], "jitter", nominal=0)
    yield _check_eight_bits(results)
    yield Claim(
        "8 bits shrink 1.1 MB to 8.8 kB",
        "the 8-bit weights take at most twice 8.8 kB",
        f"{4 * weights / 1e6:.2f} MB to {weights / 1e3:,.0f} kB",
        weights <= 2 * _PUBLISHED_BYTES,
    )
    yield _check_speedup(results["inference"])


def _check_variance_rises(condition: str, shifts: Results, symbol: str, nominal: float) -> Claim:
    variances = dict(zip(shifts["values"], shifts["ensemble"]["variance"], strict=True))
    nominal_variance = variances.pop(nominal)
    exceptions = [f"{value:g}" for value, variance in variances.items() if variance <= nominal_variance]
    ratios = np.array(list(variances.values())) / nominal_variance
    suffix = f", and not above it at {symbol} = {', '.join(exceptions)}" if exceptions else ""
    return Claim(
        f"The predicted variance rises {condition}",
        "its mean is above the nominal one at every shift",
        f"{ratios.min():.2f} to {ratios.max():.2f} times nominal{suffix}",
        not exceptions,
    )


def _check_eight_bits(results: Results) -> Claim:
    quantized_rmse, float_rmse = (results["clean"][name]["rmse"] for name in ("ensemble, 8 bits", "ensemble"))
    change = quantized_rmse / float_rmse - 1
    measured = f"{quantized_rmse:.4f} against {float_rmse:.4f}: {change:+.2%}"
    return Claim(
        "8 bits lose nothing", "the RMSE is within 1% of the float one", measured, abs(change) <= 0.01
    )


def _check_speedup(inference: Results) -> Claim:
    cpu_s = {name: timing["cpu_s_per_record"] for name, timing in inference.items()}
    nuts, abc = (cpu_s[name] / cpu_s["ensemble, 8 bits"] for name in ("nuts", "abc"))
    statement = "It is orders of magnitude faster than NUTS and ABC"
    criterion = "at least 100 times fewer CPU seconds a record than either"
    return Claim(statement, criterion, f"{nuts:,.0f} and {abc:,.0f} times", min(nuts, abc) >= 100)


def _check_published_curve(label: str, curves: Results) -> Claim:
    actual = np.interp(list(PUBLISHED_RMSE), DETUNINGS, curves["rmse_by_detuning"])
    published = np.array(list(PUBLISHED_RMSE.values()))
    return Claim(
        f"{label} gives the published curve",
        f"within 0.015 of {', '.join(map(str, published))} at detunings "
        f"{', '.join(map(str, PUBLISHED_RMSE))}",
        ", ".join(f"{value:.3f}" for value in actual),
        bool(np.abs(actual - published).max() <= 0.015),
    )
