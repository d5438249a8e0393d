"""CPU time for one click on one core: photonest's sampler beside QuTiP's `mcsolve`, on the same operators.

Both include their set-up. `mcsolve` runs with its default integrator and with "diag", its fastest here.

    python benchmarks/simulation.py [--scale 1.0] [--converged]
"""

import argparse
import time

import numpy as np
import qutip
from threadpoolctl import threadpool_limits
from timing import describe_machine, format_markdown_table

from photonest.physics.emitters import create_optomechanical_emitter, create_two_level_emitter
from photonest.physics.sampler import create_click_process

DETUNINGS = (0, -2.83, -5.66, -8.49, -10)


def time_sampler(emitter, efficiency, clicks):
    """Return seconds per click, and the click rate."""
    started = time.process_time()
    process = create_click_process(emitter, efficiency, check_cutoffs=False)
    delays = process.sample(1, int(clicks), np.random.default_rng(0))
    return (time.process_time() - started) / delays.size, 1 / delays.mean()


def time_mcsolve(emitter, efficiency, duration, method):
    """Return seconds per click. Sparse operators and no stored states are QuTiP's fast case."""
    hamiltonian, (detected, *undetected) = emitter.get_matrices()
    lost = [np.sqrt(1 - efficiency) * detected] if efficiency < 1 else []
    collapse = [
        qutip.Qobj(matrix).to("csr") for matrix in (np.sqrt(efficiency) * detected, *lost, *undetected)
    ]
    options = {"progress_bar": False, "store_states": False, "method": method, "map": "serial"}
    if method != "diag":
        options["nsteps"] = 10**6
    times, initial_state = np.linspace(0, duration, int(duration / 20) + 2), qutip.basis(len(hamiltonian), 0)
    started = time.process_time()
    operator = qutip.Qobj(hamiltonian).to("csr")
    result = qutip.mcsolve(operator, initial_state, times, collapse, ntraj=1, seeds=0, options=options)
    return (time.process_time() - started) / max(1, result.col_which[0].count(0))


def compare_samplers(emitter, efficiency, sampler_clicks, mcsolve_clicks):
    """Return the sampler's seconds per click, the click rate, and `mcsolve`'s with each integrator."""
    # The warm-up has the full size, because long runs compile a separate kernel.
    time_sampler(emitter, efficiency, sampler_clicks)
    seconds, rate = time_sampler(emitter, efficiency, sampler_clicks)
    adams_s = time_mcsolve(emitter, efficiency, mcsolve_clicks / rate, "adams")
    diag_s = time_mcsolve(emitter, efficiency, max(1000, mcsolve_clicks) / rate, "diag")
    return seconds, rate, adams_s, diag_s


def format_row(name, *arguments):
    seconds, rate, *mcsolve_times = compare_samplers(*arguments)
    ratios = [f"{1e6 * mcsolve_s:,.0f} ({mcsolve_s / seconds:,.0f} x)" for mcsolve_s in mcsolve_times]
    return [name, f"{rate:.4f}", f"{1e6 * seconds:.3g}", *ratios]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of clicks")
    parser.add_argument("--converged", action="store_true", help="add the 5 x 60 cut-offs, which is slow")
    arguments = parser.parse_args()
    scale, rows = arguments.scale, []
    with threadpool_limits(1):
        emitter = create_two_level_emitter(1.0, 1.0)
        rows.append(format_row("two-level, detuning 1", emitter, 1.0, 1e7 * scale, 5000 * scale))
        for cavity, phonons in [(4, 16)] + [(5, 60)] * arguments.converged:
            for delta in DETUNINGS:
                emitter = create_optomechanical_emitter(delta, cavity_levels=cavity, phonon_levels=phonons)
                name = f"optomechanical {cavity} x {phonons}, detuning {delta}"
                rows.append(format_row(name, emitter, 0.9, 1e5 * scale, 200 * scale))
    print(describe_machine(), f"QuTiP {qutip.__version__}", sep=", ", end="\n\n")
    header = ["emitter", "clicks a lifetime", "photonest, us", "mcsolve, us", 'mcsolve "diag", us']
    print(format_markdown_table(header, rows))


if __name__ == "__main__":
    main()
