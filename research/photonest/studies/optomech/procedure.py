"""The order of the study's steps."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from photonest.jobs.threads import limit_to_one_thread
from photonest.model.serialization import SHIPPED, load_bundle
from photonest.studies.optomech import estimators
from photonest.studies.optomech.configuration import QUICK, build_content, get_full_sizes, get_physics_config
from photonest.studies.optomech.estimators import predict_with_shipped, train_cnn
from photonest.studies.optomech.measures import compute_results
from photonest.studies.optomech.page import publish_results
from photonest.studies.step_cache import Results, StepResult
from photonest.studies.study import Study
from photonest.support.progress import Progress, ignore_progress
from photonest.tools.compiler import find_compiler


def run(directory: Path, quick: bool, progress: Progress = ignore_progress) -> dict[str, Any]:
    study, sizes = Study("optomech", directory, quick, progress), QUICK if quick else get_full_sizes()
    find_compiler()
    step, content = study.steps.run, build_content(**sizes.training)
    shipped, physics = load_bundle(SHIPPED / "optomech.photonest"), get_physics_config(content)
    cnn, count, simulate = sizes.cnn, sizes.compared_records, estimators.simulate_test_records
    # Each method gets one core, so that CPU seconds are comparable.
    with threadpool_limits(1), limit_to_one_thread():
        data_set = step("Training records", estimators.simulate_training_set, physics)
        test_set = step("Test records", simulate, physics, count, "ground")
        steady_set = step("Steady windows", simulate, physics, sizes.test_records, "steady")

        def run_method(name: str, function: Callable[..., Results], *args: Any) -> StepResult:
            return step(name, function, *args, test_set, count)

        predictions = {"shipped": step("Test the shipped model", predict_with_shipped, shipped, test_set)}
        retrain = estimators.predict_with_retrained
        predictions["retrained"] = run_method("Our network on the CNN's budget", retrain, content, data_set)
        members = [step(f"Train CNN {i + 1}", train_cnn, cnn, i, data_set) for i in range(cnn.members)]
        predictions["cnn"] = run_method("Test the CNN", estimators.predict_with_cnn, cnn, members, data_set)
        firmware_inputs = (cnn, members[0], data_set, test_set, sizes.firmware_records)
        firmware = step("The CNN as firmware", estimators.verify_cnn_firmware, *firmware_inputs)
        predictions["abc"] = run_method("The paper's ABC", estimators.predict_with_published_abc, data_set)
        predictions["tuned_abc"] = run_method(
            "The stronger ABC", estimators.predict_with_tuned_abc, data_set, sizes.abc_validation_records
        )
        steady = step("Test on steady windows", predict_with_shipped, shipped, steady_set)
    results = compute_results(predictions, steady, sizes, shipped.network)
    results |= {"training_records": data_set["records"], "cnn_firmware": firmware.values}
    return publish_results(study, results)
