"""Figures 1b to 5 of "Impact of quantum noise on the training of quantum Generative Adversarial Networks"."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from photonest.qgan.targets import create_shower_target
from photonest.studies.qgan import experiments, figures, tables
from photonest.studies.qgan.claims import check_claims
from photonest.studies.qgan.experiments import GATE_CASES, MITIGATIONS, PAPER, SCANNED_ERRORS, SWEPT_ERRORS
from photonest.studies.qgan.results import QganStudyResults
from photonest.studies.step_cache import Config, Results
from photonest.studies.study import Study
from photonest.support.progress import Progress, ignore_progress

TITLE = "Quantum GANs under readout and gate noise"


def run(directory: Path, quick: bool = False, progress: Progress = ignore_progress) -> dict[str, Any]:
    study = Study("qgan", directory, quick, progress)
    sizes = experiments.QUICK if quick else experiments.QganSizes()
    results = _compute_results(study, sizes)
    introduction = (
        'This repeats the experiments of "Impact of quantum noise on the training of quantum Generative '
        'Adversarial Networks". The paper does not give its calorimeter profile, discriminator or learning '
        f"rates, so only its qualitative claims can be tested. The target is "
        f"{create_shower_target().description}."
    )
    claims = {"The paper's claims": check_claims(results)}
    content = {"size": asdict(sizes), **results.to_json()}
    plots, sections = figures.build_plots(results), tables.build_sections(results, sizes)
    return study.publish(TITLE, introduction, claims, plots, content, sections)


def _compute_results(study: Study, sizes: experiments.QganSizes) -> QganStudyResults:
    def run_cases(name: str, cases: list[Config], seed: int, repetitions: int, common: Config) -> Results:
        common = PAPER | common | {"seed": seed, "repetitions": repetitions}
        return study.steps.run(name, experiments.compare_cases, cases, common, sizes.floor_steps).values

    def run_scan(name: str, cases: list[Config], seed: int, trials: int, common: Config) -> Results:
        common = PAPER | common | {"seed": seed, "repetitions": sizes.trial_repetitions}
        return study.steps.run(name, experiments.scan_hyperparameters, cases, common, trials).values

    base = {"epochs": sizes.epochs}
    errors = [{"readout_error": p} for p in SCANNED_ERRORS]
    readout_scan = run_scan("Hyperparameter scan", errors, 1000, sizes.trials, base)
    best_cases = [error | best for error, best in zip(errors, readout_scan["best"], strict=True)]
    tuned_base = base | readout_scan["best_for_all"]
    sweep_cases = [{"readout_error": p, "mitigation": name} for name in MITIGATIONS for p in SWEPT_ERRORS]

    gate_base = {"epochs": sizes.gate_epochs, "discriminator_steps": 10}
    gate_cases, trials = list(GATE_CASES.values()), sizes.gate_trials
    gate_scan = run_scan("Scan with 10 discriminator steps", gate_cases[::2], 2000, trials, gate_base)
    return QganStudyResults(
        ring=run_cases("Noiseless ring", [{"shots": None}], 3000, sizes.few, tuned_base),
        line=run_cases(
            "Noiseless line", [{"shots": None, "entanglement": "line"}], 3000, sizes.few, tuned_base
        ),
        scan=readout_scan,
        few=run_cases("Few repetitions", best_cases, 4000, sizes.few, base),
        many=run_cases("Many repetitions", best_cases, 5000, sizes.many, base),
        sweep=run_cases("Mitigation", [{}, *sweep_cases], 6000, sizes.few, tuned_base),
        gate_scan=gate_scan,
        gates=run_cases("Gate errors", gate_cases, 7000, sizes.few, gate_base | gate_scan["best_for_all"]),
    )
