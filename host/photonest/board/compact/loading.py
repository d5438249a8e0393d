"""Loads a model into a compact core, through any transport."""

from photonest.board.compact import format as compact
from photonest.board.compact.format import ModelRegister
from photonest.board.compact.image import build_image
from photonest.board.core import BeatLayout, Core, Registers
from photonest.board.faults import WrongDesignError
from photonest.board.interface import Register
from photonest.model.network import IntegerNetwork


def is_compact_core(core: Registers) -> bool:
    """The other cores have their model built in, and read 0 in the register `FORMAT`."""
    return core.read(ModelRegister.FORMAT) != 0


def prepare_core(core: Core, network: IntegerNetwork) -> BeatLayout:
    """Load `network` if `core` is a compact core, and return the layout of its results."""
    if not is_compact_core(core):
        return BeatLayout.from_word_count(network.word_count)
    load_model(core, network)
    return get_beat_layout(network)


def load_model(core: Core, network: IntegerNetwork) -> None:
    """Write the image of `network` to a compact core, and require that the core then reports its ID."""
    image = build_image(network)
    if (format_id := core.read(ModelRegister.FORMAT)) != compact.FORMAT_ID:
        raise WrongDesignError(
            f"the compact core takes images of format {format_id:08x}, but this version of photonest writes "
            f"{compact.FORMAT_ID:08x}; run `photonest bitstream` again"
        )
    for register, words in image:
        core.write_burst(register, words)
    if (design_id := core.read(Register.DESIGN_ID)) != network.design_id:
        raise WrongDesignError(
            f"the compact core reports design {design_id:08x} after loading {network.design_id:08x}: "
            "the image was lost or altered in transit"
        )


def get_beat_layout(network: IntegerNetwork) -> BeatLayout:
    """Return where the compact core's beat holds the result words of `network`."""
    offsets, widths = compact.LAYOUT.offsets, network.layout.widths
    indices = [offsets[name] + index for name, width in widths.items() for index in range(width)]
    return BeatLayout(compact.LAYOUT.word_count, tuple(indices))
