"""The public function `calibrate`."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from photonest.calibration.experiment_file import format_calibrated_experiment
from photonest.calibration.fit import fit_measurement
from photonest.calibration.reading import measure_delays
from photonest.calibration.result import Calibration
from photonest.experiment.load import ExperimentInput, parse_apparatus, read_experiment_source
from photonest.likelihood.distribution import has_density_form, make_click_process
from photonest.model.limits import MAX_PARAMETERS
from photonest.physics.apparatus import Apparatus
from photonest.physics.detector import Detector
from photonest.readers.formats import Input, get_input_paths, open_source
from photonest.readers.options import ReadOptions
from photonest.readers.source import GATE_CLOSE, GATE_OPEN, REFERENCE, Source
from photonest.runs.batch import describe_input
from photonest.runs.detector_count import describe_count_mismatch
from photonest.runs.keywords import RunKeywords, split_run_keywords
from photonest.streaming.tag_options import TagOptions
from photonest.support.errors import BadDataError, PhotonestError, prefix_data_errors
from photonest.support.progress import Progress, ignore_progress
from photonest.support.timebase import Duration, resolve_lifetime_seconds
from photonest.writers.destination import check_output, create_figure_output, create_output

if TYPE_CHECKING:
    from typing_extensions import Unpack

MAX_STATE_SIZE = 100
"""Coordinates of the density matrix, times the afterpulse states. The cost grows with its cube."""


def calibrate(
    experiment: ExperimentInput,
    recording: Input,
    output: str | Path | None = None,
    *,
    plot: str | Path | None = None,
    lifetime: Duration | None = None,
    detectors: int | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
    **keywords: "Unpack[RunKeywords]",
) -> Calibration:
    """Fit every quantity that has a range in an experiment file, as an unknown constant, to a recording.

    Args:
        experiment: The path of the experiment file, a dict of its sections, or an `Experiment`.
        recording: A file, the files of a split recording in time order, an open binary stream, or arrays,
            as in `estimate_file`.
        output: Where to write the calibrated experiment file. It is written only if the fit is valid.
        plot: A .png, .svg or .pdf file for the model over the data, also after a failed fit.
        lifetime: The emitter's lifetime, as "26 ns" or in seconds, if the experiment file has none.
        detectors: The number of detectors that feed the selected channels. By default, one per channel.
        overwrite: Replace an existing `output` and `plot`.
        progress: Called with a label and the fraction of the input that has been read.
        **keywords: `channel`, `offset`, `unit`, `holds`, `input_format`, `columns`, `encoding`,
            `reference_channel`, `phase_offset`, `gate_channel`, `gate_period`, `gate_length` and
            `gate_offset`, as on the command line.

    Returns:
        The values in the model's units. Check `is_valid` before using them.

    Raises:
        PhotonestError: An input is invalid, or `output` is given and the fit is not valid.
    """
    experiment_source = read_experiment_source(experiment)
    options, timing_keywords = split_run_keywords(keywords)
    with experiment_source.prefix_errors():
        _, apparatus, lifetime_s = parse_apparatus(experiment_source)
    apparatus = replace(apparatus, check_cutoffs=False)
    lifetime_s = resolve_lifetime_seconds(lifetime, lifetime_s)
    _check_apparatus(apparatus)
    inputs = [*filter(None, [experiment_source.path]), *get_input_paths(recording)]
    if output is not None:
        check_output(Path(output), inputs, overwrite)
    detector = apparatus.get_detector(apparatus.midpoint)
    tag_options = _parse_tag_options(options, timing_keywords)
    tag_options.check_model(apparatus.marking, lifetime_s)
    if detector.ports == 2:
        options = replace(options, default_channel_count=2)
    else:
        options = replace(options, require_all_channels=detector.detectors == len(options.channels) == 2)
    create_plot = partial(create_figure_output, inputs=inputs, overwrite=overwrite)
    with create_plot(Path(plot)) if plot else nullcontext() as save_plot:
        with prefix_data_errors(describe_input(recording)), open_source(recording, options) as source:
            _check_source(source, apparatus, tag_options)
            _check_detector_count(detector, source.channel_count if detectors is None else detectors)
            measurement = measure_delays(source, apparatus, lifetime_s, tag_options, progress)
            tag_options.check_origin(apparatus.marking, source.statistics.has_shifted_origin)
        result = fit_measurement(apparatus, measurement, lifetime_s)
        warnings = [line.rstrip(".") for line in (*source.warnings, *source.statistics.format_loss_lines())]
        if output is not None and not 1 <= len(apparatus.estimated) <= MAX_PARAMETERS:
            warnings.append(f"before building {output}, mark 1 to {MAX_PARAMETERS} quantities as `estimate`")
        result = replace(result, warnings=(*warnings, *result.warnings))
        if save_plot:
            from photonest.calibration.plot import draw_calibration

            save_plot(draw_calibration(result))
    if output is not None:
        if not result.is_valid:
            raise CalibrationError(result, f"{output} was not written: ")
        text = format_calibrated_experiment(experiment_source, Path(output).parent, apparatus, result)
        with create_output(Path(output), inputs=inputs, overwrite=overwrite) as file:
            file.write(text.encode())
    return result


class CalibrationError(PhotonestError):
    """The fit in `result` is not valid."""

    def __init__(self, result: Calibration, prefix: str = "") -> None:
        super().__init__(prefix + "; ".join(result.errors))
        self.result = result


def _parse_tag_options(options: ReadOptions, keywords: dict[str, Any]) -> TagOptions:
    """The channels are those of `PhotonBatch`, in which control tags have their roles."""
    roles = options.control_channels
    return TagOptions.parse(
        None,
        REFERENCE if REFERENCE in roles else None,
        [role for role in (GATE_OPEN, GATE_CLOSE) if role in roles],
        *map(keywords.get, ("gate_period", "gate_length", "gate_offset", "phase_offset")),
    )


def _check_source(source: Source, apparatus: Apparatus, options: TagOptions) -> None:
    if apparatus.marking.channel_count == 2 and source.channel_count != 2:
        raise BadDataError(
            "detector.ports = 2 needs time tags on two channels; list them in the order of the experiment "
            "file, as in --channel 0,1"
        )
    if source.holds != "tags" and (apparatus.marking.modulation or options.has_gates):
        raise BadDataError("a modulation or gates need time tags; delays are not enough")


def _check_detector_count(detector: Detector, count: int | None) -> None:
    describe = partial(describe_count_mismatch, detector.detectors, has_dead_time=detector.dead_time > 0)
    if count is not None and (mismatch := describe(count)):
        raise PhotonestError(mismatch)


def _check_apparatus(apparatus: Apparatus) -> None:
    if not apparatus.varied:
        raise PhotonestError("no quantity has a range; write each unknown one as { nuisance = [low, high] }")
    if "tick" not in apparatus.fixed:
        raise PhotonestError("detector.tick cannot be fitted; fix it at the value from `photonest inspect`")
    detector = apparatus.get_detector(apparatus.midpoint)
    trap_state_count = 2**detector.detectors if detector.afterpulsing else 1
    process = make_click_process(apparatus, apparatus.midpoint) if has_density_form(apparatus) else None
    if process is None or len(process.click) * trap_state_count > MAX_STATE_SIZE:
        level_count = len(apparatus.create_emitter_at(apparatus.midpoint).get_matrices()[0])
        raise PhotonestError(
            f"the emitter has {level_count} levels, but calibration solves the master equation hundreds of "
            f"times and supports {int((MAX_STATE_SIZE / trap_state_count) ** 0.5)} with these detectors"
        )
    if apparatus.start == "ground" and not process.resets:
        raise PhotonestError('calibration needs a recording of the steady state, not system.start = "ground"')
