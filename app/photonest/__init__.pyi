# The public API. Type checkers and editors read this file, and so does `__init__.py` at run time.
from photonest.calibration.calibrate import CalibrationError as CalibrationError
from photonest.calibration.calibrate import calibrate as calibrate
from photonest.calibration.result import Calibration as Calibration
from photonest.datasets.sample import sample as sample
from photonest.evaluation.baselines import baseline as baseline
from photonest.evaluation.evaluate import evaluate as evaluate
from photonest.experiment.experiment import Experiment as Experiment
from photonest.experiment.load import load_experiment as load_experiment
from photonest.inspection.report import Inspection as Inspection
from photonest.inspection.report import inspect_file as inspect_file
from photonest.live.forward import forward as forward
from photonest.live.session import LiveRun as LiveRun
from photonest.model.bundle import Bundle as Bundle
from photonest.model.serialization import load_bundle as load_bundle
from photonest.pipeline.bitstream import bitstream as bitstream
from photonest.pipeline.build import BuildResult as BuildResult
from photonest.pipeline.build import build as build
from photonest.pipeline.build import run_stages as run_stages
from photonest.qgan.run import QganResult as QganResult
from photonest.qgan.run import train_qgan as train_qgan
from photonest.readers.options import ReadOptions as ReadOptions
from photonest.runs.batch import estimate_file as estimate_file
from photonest.runs.run import IncompleteRunError as IncompleteRunError
from photonest.runs.run import RunResult as RunResult
from photonest.search.results import SearchResult as SearchResult
from photonest.search.search import tune as tune
from photonest.streaming.estimates import Estimates as Estimates
from photonest.streaming.estimator import Estimator as Estimator
from photonest.streaming.status import Status as Status
from photonest.studies.catalog import study as study
from photonest.support.errors import PhotonestError as PhotonestError
from photonest.verification.report import VerificationReport as VerificationReport
from photonest.verification.verify import verify as verify
from photonest.writers.plot import plot_run as plot_run

__version__: str
