"""`photonest qgan`: quantum GANs on a simulated noisy device."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from photonest.cli import options
from photonest.cli.console import show_progress_bars
from photonest.support.cli_options import Option
from photonest.support.errors import PhotonestError

app = typer.Typer()
commands = typer.Typer(help="Quantum GANs under readout and gate noise.", no_args_is_help=True)
app.add_typer(commands, name="qgan")

_MAX_BINS_PRINTED = 32
_CIRCUIT_OPTIONS = {
    "qubits": Option(int, "N", "2 to 10. Default: from the target histogram, or 3."),
    "depth": Option(int, "N", "Layers of CZ and RY after the first RY."),
    "entanglement": Option(str, "ring|line", "The topology of the CZ gates."),
}
_NOISE_OPTIONS = {
    "readout_error": Option(float, "P", "The probability of misreading a bit."),
    "p01": Option(str, "P,P,...", "The probability of reading 0 as 1, from qubit 0."),
    "p10": Option(str, "P,P,...", "The probability of reading 1 as 0, from qubit 0."),
    "gate_error": Option(float, "P", "The probability that a CZ depolarizes."),
    "mitigation": Option(str, "none|bf|ibf", "The readout error mitigation."),
    "calibration_shots": Option(int, "N", "Shots per basis state, with bf."),
    "shots": Option(int, "N", "Shots per circuit. Default: exact probabilities."),
}
_TRAINING_OPTIONS = {
    "epochs": Option(int, "N", "Steps of the generator."),
    "generator_rate": Option(float, "X", "The generator's initial learning rate."),
    "discriminator_rate": Option(float, "X", "The discriminator's initial learning rate."),
    "decay": Option(float, "X", "Multiplies both rates each epoch."),
    "discriminator_steps": Option(int, "N", "Steps of the discriminator per epoch."),
    "discriminator_width": Option(int, "N", "Hidden units of the discriminator."),
    "seed": Option(int, "N", "The first repetition's seed."),
    "repetitions": Option(int, "N", "Train this many, and keep the best."),
}


@commands.command()
@options.add_read_options
@options.add_options(_TRAINING_OPTIONS, "Training")
@options.add_options(_NOISE_OPTIONS, "Noise")
@options.add_options(_CIRCUIT_OPTIONS, "Circuit")
def train(
    target: Annotated[
        str,
        typer.Option(
            metavar="FILE",
            help="A CSV with a column probability, count or sample; a recording; or shower (stand-in).",
        ),
    ] = "shower",
    span: Annotated[
        tuple[str, str] | None,
        typer.Option("--range", metavar="LOW HIGH", help="Bin samples or delays in this range, as 0 200ns."),
    ] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Default settings.")] = None,
    as_json: options.JsonOption = False,
    qasm: Annotated[Path | None, typer.Option(metavar="OUT.qasm", help="Save as OpenQASM 3.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="OUT.html", help="Save a page with plots.")] = None,
    force: options.ForceOption = False,
    **keywords: Any,
) -> None:
    """Train a circuit to produce a distribution. docs/qgan.md lists the defaults."""
    from photonest.qgan.run import train_qgan
    from photonest.readers.keywords import parse_read_keywords
    from photonest.writers.destination import create_output

    read_options = parse_read_keywords({name: keywords.pop(name) for name in options.READ_OPTIONS})
    settings = {name: _parse_setting(name, value) for name, value in keywords.items() if value is not None}
    if qasm and report and qasm.resolve() == report.resolve():
        raise PhotonestError("--qasm and --report name the same file; give each its own")
    inputs = [Path(target), *([config] if config else [])]
    with ExitStack() as stack:
        qasm_file, report_file = (
            stack.enter_context(create_output(path, inputs=inputs, overwrite=force)) if path else None
            for path in (qasm, report)
        )
        progress = stack.enter_context(show_progress_bars())
        result = train_qgan(
            target, config=config, span=span, options=read_options, progress=progress, **settings
        )
        if qasm_file:
            qasm_file.write(result.qasm().encode())
        if report_file:
            from photonest.qgan.plots import build_page

            report_file.write(build_page(result).render_html().encode())
    summary = result.summary()
    print(json.dumps(summary) if as_json else _format_text(result.format_rows(), summary))


def _parse_setting(name: str, value: Any) -> Any:
    if name not in ("p01", "p10"):
        return value.lower() if isinstance(value, str) else value
    try:
        return [float(part) for part in value.split(",")]
    except ValueError:
        raise PhotonestError(
            f"--{name} takes numbers such as 0.02 or 0.01,0.03,0.02, not {value!r}"
        ) from None


def _format_text(facts: list[tuple[str, str]], summary: dict[str, Any]) -> str:
    lines = [f"{name:<14}{text}" for name, text in facts]
    if len(summary["target"]) <= _MAX_BINS_PRINTED:
        pairs = enumerate(zip(summary["target"], summary["probabilities"], strict=True))
        lines += ["", "bin  target  generated"]
        lines += [f"{index:>3}  {expected:.4f}  {actual:.4f}" for index, (expected, actual) in pairs]
    return "\n".join(lines)
