"""The order of the study's steps."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from photonest.model.serialization import load_bundle
from photonest.studies.step_cache import Config, Results, StepCache, StepResult
from photonest.studies.study import Study
from photonest.studies.tls import configuration, costs, data, estimators
from photonest.studies.tls.claims import check_paper_claims
from photonest.studies.tls.configuration import FIRST_TRIAL, NARROW_PRIOR, TlsSizes, build_content
from photonest.studies.tls.estimators import SetNames
from photonest.studies.tls.figures import build_plots
from photonest.studies.tls.measures import compare_over_prior, compute_results
from photonest.studies.tls.tables import INTRODUCTION, TITLE, build_sections
from photonest.support.extras import require_extra
from photonest.support.progress import Progress, ignore_progress
from photonest.tools.compiler import find_compiler

# Only records the jitter in the experiment: training takes its streams from `simulate_jittered_set`.
_JITTERED: Config = {"detector": {"delay_jitter": configuration.JITTER}}
_NOISY_LABELS: Config = {"training": {"label_noise": configuration.LABEL_NOISE}}
_ADVERSARIAL: Config = {"training": {"adversarial": configuration.ADVERSARIAL_STEP}}
_ACCURACY_SETS, _JITTER_SETS = ("clean", "prior"), ("clean", "prior", "jitter")
_ALL_SETS = (*_JITTER_SETS, "omegas", "jitters")


def run(directory: Path, quick: bool, progress: Progress = ignore_progress) -> dict[str, Any]:
    study = Study("tls", directory, quick, progress)
    find_compiler()
    with require_extra("peers"):
        from photonest.baselines import npe, nuts  # noqa: F401
    # One core throughout, so that CPU seconds are comparable.
    with threadpool_limits(1):
        procedure = TlsProcedure(study.steps, configuration.QUICK if quick else configuration.FULL)
        procedure.run_default_networks()
        procedure.run_baselines()
        procedure.run_paper_networks()
        procedure.run_narrow_prior()
        procedure.run_firmware()
    results = procedure.compute_results()
    claims = {"The paper's claims": check_paper_claims(results)}
    plots, sections = build_plots(results), build_sections(results)
    return study.publish(TITLE, INTRODUCTION, claims, plots, results, sections)


class TlsProcedure:
    """Runs the steps, and collects each estimator's predictions, training cost, size and inference time."""

    def __init__(self, steps: StepCache, sizes: TlsSizes) -> None:
        self._run, self._sizes, self._base = steps.run, sizes, build_content()
        self._predictions: dict[str, StepResult] = {}
        self._timings: dict[str, StepResult] = {}
        self._models: Results = {}
        counts = (sizes.test_records, sizes.shifted_records)
        self._test_set = steps.run("Test records", data.simulate_test_records, self._base, *counts)
        self._fixed_set: Config = {"training": {"records": sizes.paper_records, "fixed_set": True}}
        self._paper_set = self._simulate("the paper's", self._fixed_set)
        self._large_set = self._simulate("the default", _select_record_count(sizes.default))

    def run_default_networks(self) -> None:
        sizes, large_set, run_model = self._sizes, self._large_set, self._run_integer_model
        default = run_model("default", [sizes.default], large_set, _ALL_SETS, drift=True)
        self._time_network("default", default)
        run_model("default, wider", [sizes.default, configuration.WIDER], large_set, _ACCURACY_SETS)
        changes = [self._fixed_set, sizes.default_on_paper_records]
        run_model("default, few records", changes, self._paper_set, _ACCURACY_SETS)
        small_set = self._simulate("a smaller", _select_record_count(sizes.default_with_noise))
        jittered_set = self._add_jitter("the smaller", small_set)
        run_model("default, jitter", [sizes.default_with_noise, _JITTERED], jittered_set, ["jitter"])
        run_model("default, label noise", [sizes.default_with_noise, _NOISY_LABELS], small_set, ["clean"])

    def run_baselines(self) -> None:
        sizes, run, base, test_set = self._sizes, self._run, self._base, self._test_set
        self._predictions["bayes"] = run("Bayes", estimators.predict_with_bayes, base, test_set, _JITTER_SETS)
        for name, data_set, step_count in (
            ("sbi", self._large_set, sizes.sbi_steps),
            ("sbi, few records", self._paper_set, sizes.sbi_steps_on_paper_records),
        ):
            inputs = (base, data_set, step_count, test_set, _ACCURACY_SETS)
            result = self._predictions[name] = run(f"Train {name}", estimators.predict_with_sbi, *inputs)
            self._record_model(name, data_set, result["training_cpu_s"], 32 * result["weights"])
        self._timings |= {
            "abc": run("Time ABC", costs.time_abc, base, self._large_set, test_set, sizes.abc_records),
            "nuts": run("Time NUTS", costs.time_nuts, base, test_set, sizes.nuts_records, sizes.nuts_draws),
        }

    def run_paper_networks(self) -> None:
        paper_set, run_model = self._paper_set, self._run_float_model
        content = build_content(self._fixed_set, FIRST_TRIAL)
        self._tuned = self._run("Tune", estimators.find_tuned_settings, content, self._sizes.trials)
        run_model("single", {}, paper_set, _JITTER_SETS)
        ensemble = run_model("ensemble", {}, paper_set, _ALL_SETS)
        self._quantized = self._quantize("ensemble, 8 bits", ensemble, paper_set, _ACCURACY_SETS)
        self._time_network("ensemble, 8 bits", self._quantized)
        jittered_set = self._add_jitter("the paper's", paper_set)
        for kind in ("single", "ensemble"):
            run_model(f"{kind}, jitter", _JITTERED, jittered_set, ["jitter"])
            run_model(f"{kind}, label noise", _NOISY_LABELS, paper_set, ["clean"])
        run_model("ensemble, adversarial", _ADVERSARIAL, paper_set, ("clean", "jitter"))

    def run_narrow_prior(self) -> None:
        """Compare the shipped model with the ensemble and sbi, both retrained on its prior."""
        sizes, base, shipped = self._sizes, build_content(NARROW_PRIOR), load_bundle("tls")

        def run(name: str, function: Callable[..., Results], *args: Any) -> StepResult:
            return self._run(f"Narrow prior: {name}", function, *args)

        test_set = run("test records", data.simulate_prior_records, base, sizes.test_records)
        paper_set, large_set = (
            run(f"{size} records", data.simulate_training_set, build_content(NARROW_PRIOR, changes))
            for size, changes in (("few", self._fixed_set), ("many", _select_record_count(sizes.default)))
        )
        content = self._build_tuned_content("ensemble", NARROW_PRIOR)
        ensemble = run("train ensemble", estimators.train_model, content, paper_set)
        test_args = (test_set, ["prior"])
        predictions = {
            "bayes": run("Bayes", estimators.predict_with_bayes, base, *test_args),
            "default": run("test default", estimators.predict_with_bundle, shipped, *test_args),
            "ensemble": run("test ensemble", estimators.predict_with_float_model, ensemble, *test_args),
            "sbi": run(
                "train sbi", estimators.predict_with_sbi, base, large_set, sizes.sbi_steps, *test_args
            ),
        }
        self._narrow, network = compare_over_prior(predictions, test_set["prior_detunings"]), shipped.network
        self._narrow["default"].update(design_id=f"{network.design_id:08x}", stored_bits=network.stored_bits)

    def run_firmware(self) -> None:
        inputs = (self._quantized, self._test_set, self._sizes.firmware_windows)
        self._csim = self._run("C simulation", costs.simulate_firmware, *inputs)

    def compute_results(self) -> Results:
        return compute_results(self._predictions, self._timings, self._test_set["prior_detunings"]) | {
            "narrow_prior": self._narrow,
            "sizes": asdict(self._sizes),
            "tuned": self._tuned["single"],
            "trials": self._tuned["trials"],
            "models": self._models,
            "c_simulation": self._csim.values,
        }

    def _simulate(self, size: str, changes: Config) -> StepResult:
        content = build_content(changes)
        return self._run(f"Simulate {size} number of records", data.simulate_training_set, content)

    def _add_jitter(self, size: str, data_set: StepResult) -> StepResult:
        return self._run(f"Jitter {size} number of records", data.simulate_jittered_set, self._base, data_set)

    def _time_network(self, name: str, quantized: StepResult) -> None:
        self._timings[name] = self._run(f"Time {name}", costs.time_network, quantized, self._test_set)

    def _build_tuned_content(self, kind: str, changes: Config) -> Config:
        ensemble_changes = self._sizes.ensemble if kind == "ensemble" else {}
        return build_content(self._fixed_set, FIRST_TRIAL, self._tuned[kind], ensemble_changes, changes)

    def _run_float_model(
        self, name: str, changes: Config, data_set: StepResult, sets: SetNames
    ) -> StepResult:
        """`name` starts with the kind of the tuned settings: "single" or "ensemble"."""
        content = self._build_tuned_content(name.partition(",")[0], changes)
        trained = self._run(f"Train {name}", estimators.train_model, content, data_set)
        self._test_model(name, estimators.predict_with_float_model, trained, sets)
        self._record_model(name, data_set, trained.cpu_s, 32 * trained["weights"])
        return trained

    def _run_integer_model(
        self, name: str, changes: list[Config], data_set: StepResult, sets: SetNames, drift: bool = False
    ) -> StepResult:
        content = build_content(*changes)
        trained = self._run(f"Train {name}", estimators.train_model, content, data_set, drift=drift)
        return self._quantize(name, trained, data_set, sets)

    def _quantize(self, name: str, trained: StepResult, data_set: StepResult, sets: SetNames) -> StepResult:
        quantized = self._run(f"Quantize {name}", estimators.quantize_model, trained, data_set)
        self._test_model(name, estimators.predict_with_integer_network, quantized, sets)
        self._record_model(name, data_set, trained.cpu_s + quantized.cpu_s, quantized["stored_bits"])
        return quantized

    def _test_model(
        self, name: str, predict: Callable[..., Results], model: StepResult, sets: SetNames
    ) -> None:
        self._predictions[name] = self._run(f"Test {name}", predict, model, self._test_set, sets)

    def _record_model(self, name: str, data_set: StepResult, cpu_s: float, bits: int) -> None:
        records = data_set["ticks"].size // configuration.WINDOW
        self._models[name] = {"records": records, "training_cpu_s": cpu_s, "stored_bits": bits}


def _select_record_count(content: Config) -> Config:
    """Keep only training.records, so that simulation steps do not depend on the other keys."""
    return {"training": {"records": content["training"]["records"]}}
