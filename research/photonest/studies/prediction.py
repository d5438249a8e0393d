"""Prediction, timing and error helpers that the studies share."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from photonest.baselines.library import Delays
from photonest.engine.software import Engine
from photonest.model.bundle import Decoder, Parameter
from photonest.model.delay_code import to_ticks
from photonest.model.network import IntegerNetwork
from photonest.support.arrays import Float64Array

Predictor = Callable[[Delays], Sequence[Float64Array]]
"""From records in lifetimes to their means, sigmas and perhaps drift scores."""

_MIN_CPU_S = 0.1


def create_engine_estimator(
    network: IntegerNetwork, parameters: tuple[Parameter, ...], tick: float
) -> Predictor:
    """Return a single-threaded predictor for `network`, whose time unit is `tick` lifetimes."""
    engine, decode = Engine(network, threads=1), Decoder(parameters, network)
    window = network.longest_window
    return lambda delays: decode(engine.run(to_ticks(delays, 1 / tick).ravel(), window, window))


def compute_rms(values: Float64Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def time_call(predict: Predictor, delays: Delays) -> tuple[Sequence[Float64Array], float]:
    """Return the predictions and the CPU seconds of one call, excluding a warm-up call that may compile."""
    predict(delays[:1])
    start_time, call_count = time.process_time(), 0
    while not call_count or time.process_time() - start_time < _MIN_CPU_S:
        predictions, call_count = predict(delays), call_count + 1
    return predictions, (time.process_time() - start_time) / call_count
