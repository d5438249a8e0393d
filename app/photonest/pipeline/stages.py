"""The stages of a build. Each reads and writes files of the build directory."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from photonest.datasets.recordings import Recordings, load_recordings
from photonest.datasets.shards import load_data_set, write_data_set
from photonest.datasets.simulation import build_recipe, plan_training_data
from photonest.drift.data import plan_anomalous_data
from photonest.drift.fault_tables import FaultTables
from photonest.evaluation.evaluate import JSON_NAME, PAGE_NAME, compute_report, write_report
from photonest.experiment.experiment import Experiment
from photonest.firmware.convert import write_firmware
from photonest.firmware.csim import FIRMWARE_NAME, GENERATORS, compute_generator_digest
from photonest.jobs.pool import IN_PROCESS, Pool
from photonest.jobs.workers import Workers
from photonest.model.delay_code import DelayCode
from photonest.model.serialization import BUNDLE_NAME, FORMAT_VERSION, load_bundle, save_bundle
from photonest.pipeline.background import reserve_slot, start_fault_tables
from photonest.pipeline.stage_cache import StageWriter
from photonest.platforms.capacity import has_capacity
from photonest.platforms.catalog import Platform
from photonest.quantization.export import export_model
from photonest.quantization.extract import extract_network
from photonest.quantization.finetune import quantize_model
from photonest.quantization.layers import load_module, save_module
from photonest.quantization.qonnx_file import QONNX_NAME
from photonest.rtl.generate import RTL_NAME, write_rtl_or_reason
from photonest.support.progress import Progress
from photonest.training.bundling import make_bundle
from photonest.training.data import TrainingData
from photonest.training.fit import FloatModel, fit, load_model, save_model
from photonest.training.recorded import build_recorded_data, check_steps, scale_error_bars
from photonest.training.sizing import describe_choices
from photonest.verification.verify import BREVITAS_NAME

NOMINAL, ANOMALOUS = "data/healthy", "data/faulty"
FLOAT_WEIGHTS, PRETRAINED_WEIGHTS = "float.pt", "pretrained.pt"


@dataclass(frozen=True)
class BuildStage:
    name: str
    inputs: object
    """The part of the cache key in addition to the preceding stages."""
    outputs: tuple[str, ...]
    write_outputs: StageWriter
    leaf: bool = False
    """No later stage reads its outputs."""


@dataclass
class BuildPipeline:
    experiment: Experiment
    directory: Path
    progress: Progress
    board: Platform | None = None
    workers: Workers = field(default_factory=Workers)
    will_quantize: bool = True
    """Whether `train` should start the work of `quantize` that needs no network."""
    compilation: "Future[Path] | None" = None
    """The compilation of the C simulation, if it runs beside the evaluation."""

    def list_stages(self) -> list[BuildStage]:
        experiment, content = self.experiment, self.experiment.get_content()
        physics = [content[key] for key in ("seed", "system", "detector", "window")]
        data = [build_recipe(experiment), content["network"]["rows"]]
        training_inputs = describe_choices(experiment, self._has_capacity)
        initial_stages = [BuildStage("simulate", [physics, data], (NOMINAL, ANOMALOUS), self.simulate)]
        if self._recordings:
            pretrain = BuildStage("pretrain", training_inputs, (PRETRAINED_WEIGHTS,), self.pretrain)
            initial_stages = [*initial_stages, pretrain] if self._pretrained else []
            # The key is that of the delays and labels as read, whatever the files' names and dates.
            fingerprint = self._recordings.compute_fingerprint()
            training_inputs = [physics, data, training_inputs, content["tuning"], fingerprint]
        rtl_digest = compute_generator_digest("photonest.rtl", "photonest.model")
        explicit_keys = [sorted(experiment.source.content.get(name, {})) for name in ("bits", "training")]
        bundle_inputs = [content, explicit_keys, FORMAT_VERSION]
        firmware_inputs = [repr(self.board), compute_generator_digest(*GENERATORS)]
        return [
            *initial_stages,
            BuildStage("train", training_inputs, (FLOAT_WEIGHTS,), self.train),
            BuildStage("quantize", bundle_inputs, (BREVITAS_NAME, BUNDLE_NAME), self.quantize),
            BuildStage("export", None, (QONNX_NAME,), self.export),
            BuildStage("convert", firmware_inputs, (FIRMWARE_NAME,), self.convert, leaf=True),
            BuildStage("rtl", rtl_digest, (RTL_NAME,), self.write_verilog, leaf=True),
            BuildStage("evaluate", None, (JSON_NAME, PAGE_NAME), self.evaluate),
        ]

    def simulate(self, checkpoints: Path) -> None:
        nominal = plan_training_data(self.experiment)
        anomalous = plan_anomalous_data(self.experiment, nominal.tick, nominal.code)
        for plan, name in ((nominal, NOMINAL), (anomalous, ANOMALOUS)):
            write_data_set(plan, self.directory / name, self.progress, self.workers)

    def pretrain(self, checkpoints: Path) -> None:
        data = replace(self._simulated, anomalous=None)
        model = self._fit(data, None, checkpoints)
        save_model(model, self.directory / PRETRAINED_WEIGHTS)

    def train(self, checkpoints: Path) -> None:
        if self.will_quantize:
            self._start_fault_tables(self._data.code, self._data.tick)
        start = load_model(self.experiment, self.directory / PRETRAINED_WEIGHTS) if self._pretrained else None
        model = self._fit(self._data, start, checkpoints)
        save_model(model, self.directory / FLOAT_WEIGHTS)

    def quantize(self, checkpoints: Path) -> None:
        model = load_model(self.experiment, self.directory / FLOAT_WEIGHTS)
        experiment, recordings = model.experiment, self._recordings
        get_tables = self._start_fault_tables(model.code, model.tick)
        module = quantize_model(model, self._data, checkpoints, self.progress)
        network = extract_network(module)
        if recordings:
            network = scale_error_bars(experiment, network, recordings.validation)
            module.variance_table = module.variance_table.new_tensor(network.variance_table)
            check_steps(experiment, network, recordings.training)
        bundle = make_bundle(
            experiment,
            network,
            model.tick,
            self.progress,
            recordings,
            pool=self._pool,
            get_fault_tables=get_tables,
        )
        if model.bayes_gap is not None:
            bundle = replace(bundle, quality=bundle.quality | {"validation_gap": model.bayes_gap})
        # The trained module is saved, so that the equivalence check also covers `extract_network`.
        save_module(module, self.directory / BREVITAS_NAME)
        save_bundle(bundle, self.directory / BUNDLE_NAME)

    def export(self, checkpoints: Path) -> None:
        self.progress("Exporting QONNX", 0)
        network = load_bundle(self.directory / BUNDLE_NAME).network
        export_model(load_module(network, self.directory / BREVITAS_NAME), self.directory / QONNX_NAME)
        self.progress("Exporting QONNX", 1)

    def convert(self, checkpoints: Path) -> None:
        self.progress("Converting with hls4ml", 0)
        write_firmware(self.directory / QONNX_NAME, self.directory / FIRMWARE_NAME, self.board)
        self.progress("Converting with hls4ml", 1)

    def write_verilog(self, checkpoints: Path) -> None:
        self.progress("Writing Verilog", 0)
        write_rtl_or_reason(load_bundle(self.directory / BUNDLE_NAME).network, self.directory / RTL_NAME)
        self.progress("Writing Verilog", 1)

    def evaluate(self, checkpoints: Path) -> None:
        pool = reserve_slot(self._pool, self.compilation) if self.compilation else self._pool
        report = compute_report(
            load_bundle(self.directory), self.experiment, progress=self.progress, pool=pool
        )
        write_report(report, self.directory)

    def _fit(self, data: TrainingData, start: FloatModel | None, checkpoints: Path) -> FloatModel:
        return fit(
            self.experiment,
            data,
            start=start,
            checkpoints=checkpoints,
            progress=self.progress,
            has_capacity=self._has_capacity,
        )

    def _has_capacity(self, experiment: Experiment) -> bool:
        max_row_count = experiment.file.network.rows << experiment.apparatus.marking.mark_bits
        return self.board is None or has_capacity(self.board, experiment, max_row_count)

    @property
    def _pool(self) -> Pool:
        return self.workers.local_pool or IN_PROCESS

    @cached_property
    def _start_fault_tables(self) -> Callable[[DelayCode, float], Callable[[], FaultTables]]:
        """`start_fault_tables`, once for each delay code and tick."""
        sweep = self._recordings.training if self._recordings else None
        return cache(lambda code, tick: start_fault_tables(self.experiment, code, tick, sweep, self._pool))

    @property
    def _pretrained(self) -> bool:
        return bool(self.experiment.recordings) and self.experiment.file.tuning.start == "simulation"

    @cached_property
    def _recordings(self) -> Recordings | None:
        return load_recordings(self.experiment, self.progress) if self.experiment.recordings else None

    @cached_property
    def _data(self) -> TrainingData:
        if self._recordings:
            return build_recorded_data(self.experiment, self._recordings, self.progress)
        return self._simulated

    @cached_property
    def _simulated(self) -> TrainingData:
        nominal, anomalous = (load_data_set(self.directory / name) for name in (NOMINAL, ANOMALOUS))
        return TrainingData.from_streams(self.experiment, nominal, anomalous)
