"""The faults that users of DMA designs report. Each takes the simulated Zynq and a packet, and returns a
response.
"""

import numpy as np
from axi_dma import DECODE_ERROR, SLAVE_ERROR, Response

from photonest.board.faults import DeadlineError, DmaError, WrongResultError
from photonest.board.interface import PacketError

NO_WORDS = np.empty(0, np.uint32)


def respond_normally(zynq, words):
    return Response(zynq.core.transfer(words))


def get_beats(zynq, words):
    """Return the core's response, one beat per row."""
    response = zynq.core.transfer(words)
    width = int(zynq.ip_dict["dma"]["parameters"]["c_m_axi_s2mm_data_width"]) // 32
    return response.reshape(-1, width)


def inject_no_tlast(zynq, words):
    return Response(zynq.core.transfer(words), has_last=False)


def inject_early_tlast(zynq, words):
    return Response(get_beats(zynq, words)[:3].ravel())


def inject_blocking_early_tlast(zynq, words):
    return Response(get_beats(zynq, words)[:1].ravel(), accepted_packet=False)


def inject_hang(zynq, words):
    return Response(NO_WORDS, has_last=False, accepted_packet=False)


def inject_send_error(zynq, words):
    zynq.dma.send.fail(DECODE_ERROR)
    return inject_hang(zynq, words)


def inject_receive_error(zynq, words):
    zynq.dma.receive.fail(SLAVE_ERROR)
    return respond_normally(zynq, words)


def inject_unterminated_response(zynq, words):
    return Response(np.resize(zynq.core.transfer(words), zynq.dma.receive.length), has_last=False)


def inject_zeros(zynq, words):
    return Response(np.zeros_like(zynq.core.transfer(words)))


def inject_zeros_before_the_trailer(zynq, words):
    response = get_beats(zynq, words)
    response[:-1] = 0
    return Response(response.ravel())


def inject_flipped_output_bit(zynq, words):
    response = get_beats(zynq, words)
    response[len(response) // 2, 0] ^= 1
    return Response(response.ravel())


def inject_flipped_input_bit(zynq, words):
    words[len(words) // 2] ^= 1 << 12
    return respond_normally(zynq, words)


def inject_lost_input_word(zynq, words):
    return respond_normally(zynq, words[:-1])


def inject_stale_buffer(zynq, words):
    zynq.dma.writes_memory = False
    return respond_normally(zynq, words)


def make_internal_fault(mutate_results):
    """A fault ahead of the trailer's adder, so that the sums agree."""

    def inject_fault(zynq, words):
        response = get_beats(zynq, words)
        mutate_results(response[:-1])
        response[-1, 2] = response[:-1].sum(dtype=np.uint32)
        return Response(response.ravel())

    return inject_fault


def _flip_means(results):
    results[:, 0] ^= 1


def _clear_one_result(results):
    results[1:2] = 0


FAULTS = {
    "no TLAST": (inject_no_tlast, DeadlineError, "no TLAST"),
    "early TLAST": (inject_early_tlast, PacketError, "TLAST came early"),
    "early TLAST, blocked": (inject_blocking_early_tlast, DeadlineError, "TLAST came early"),
    "hang": (inject_hang, DeadlineError, "the core hangs"),
    "send error": (inject_send_error, DmaError, r"MM2S_DMASR \w+ \(halted, decode error"),
    "receive error": (inject_receive_error, DmaError, r"S2MM_DMASR \w+ \(halted, slave error"),
    "unterminated response": (inject_unterminated_response, DmaError, "internal error"),
    "zeros": (inject_zeros, PacketError, "does not end in a trailer"),
    "zeros before the trailer": (inject_zeros_before_the_trailer, PacketError, "lost or altered"),
    "flipped output bit": (inject_flipped_output_bit, PacketError, "lost or altered"),
    "flipped input bit": (inject_flipped_input_bit, PacketError, "lost or altered"),
    "lost input word": (inject_lost_input_word, PacketError, "lost or altered"),
    "stale buffer": (inject_stale_buffer, PacketError, "trailer"),
    "wrong arithmetic": (make_internal_fault(_flip_means), WrongResultError, "the mean word of parameter 0"),
    "one result of zeros": (
        make_internal_fault(_clear_one_result),
        WrongResultError,
        "variance of zero|self-test",
    ),
}
"""The fault, the error that names it, and a pattern in its message."""


def inject_until_reload(zynq, fault, after=0):
    """Activate `fault` after `after` more packets, until the next reload."""
    download, first = zynq.downloads, len(zynq.packets) + after

    def inject_transient(zynq, words):
        return (fault if zynq.downloads == download and len(zynq.packets) > first else respond_normally)(
            zynq, words
        )

    zynq.fault = inject_transient


def inject_permanently(zynq, fault):
    """Exempts only the packet of one word that precedes the design ID, whose response holds no results."""
    zynq.fault = lambda zynq, words: (fault if len(words) > 1 else respond_normally)(zynq, words)
