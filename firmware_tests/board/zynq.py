"""A Zynq for the real `pynq` package to drive: only the kernel's part and the hardware are mocked.

PYNQ's own Overlay, .hwh parser, clocks, MMIO, buffers and DMA class run unchanged on top of it.
"""

import json
from pathlib import Path

import numpy as np
from axi_dma import AxiDma, Response
from pynq import Device
from pynq.buffer import PynqBuffer
from pynq.metadata.runtime_metadata_parser import RuntimeMetadataParser
from pynq.pl_server import global_state
from pynq.ps import ZYNQ_ARCH
from pynqmetadata.frontends import Metadata

from photonest.board.simulated import PipedCore

DMA_ADDRESS, CORE_ADDRESS, CLOCKS_ADDRESS = 0x4040_0000, 0x43C0_0000, 0xF800_0000
SHUTDOWN_ADDRESS = 0x4100_0000
BUFFER_SPACING = 2**24


class CoreRegisters:
    def __init__(self, zynq):
        self.zynq = zynq

    def __getitem__(self, index):
        return self.zynq.core.read(4 * index)

    def __setitem__(self, index, value):
        self.zynq.core.write(4 * index, value)


class Buffer(PynqBuffer):
    def freebuffer(self):
        if hasattr(self, "owner"):
            self.owner.free(self.bo)


class Zynq(Device):
    """The processor's view of a buffer and the DMA's are separate, and meet only in flush and invalidate."""

    name, arch = "simulated", ZYNQ_ARCH

    def __init__(self):
        super().__init__("simulated")
        self.capabilities = {"MEMORY_MAPPED": True}
        self.core = self.dma = None
        self.cached, self.dram, self.next_address = {}, {}, BUFFER_SPACING
        self.downloads, self.had_state_file = 0, None
        self.packets = []
        """The length of each packet since the last download."""
        self.fault = None
        """`fault(zynq, words)` returns a `Response` instead of the core."""
        self.on_download = lambda: None
        self.violations = []
        self.shutdown_register = np.zeros(1, np.uint32)
        """Of the previous overlay's AXI shutdown manager."""

    def get_bitfile_metadata(self, bitfile_name):
        parser = RuntimeMetadataParser(Metadata(input=Path(bitfile_name).with_suffix(".hwh")))
        parser.refresh_hierarchy_dict()
        return parser

    def download(self, bitstream, parser):
        if self.dma and self.dma.busy and self.dma.resets:
            self.violations.append("the FPGA was programmed in the middle of a transfer")
        self.had_state_file = global_state.global_state_file_exists()
        self.start_core(bitstream.bitfile_name)
        bits = next(
            int(block["parameters"]["c_sg_length_width"])
            for block in parser.ip_dict.values()
            if "axi_dma" in block["type"]
        )
        self.dma, self.packets = AxiDma(self._get_memory, self._process_packet, bits), []
        self.downloads += 1
        self.post_download(bitstream, parser)
        # As PYNQ's own device does.
        state = {"bitfile_name": bitstream.bitfile_name, "timestamp": bitstream.timestamp}
        global_state.save_global_state(global_state.GlobalState(active_name=self.name, **state))
        self.on_download()

    def start_core(self, bitstream):
        command = json.loads(Path(bitstream).read_text())
        if self.core:
            self.core.close()
        self.core = PipedCore(command)

    def mmap(self, base_addr, length):
        if base_addr == DMA_ADDRESS:
            return self.dma
        if base_addr == CORE_ADDRESS:
            return CoreRegisters(self)
        if base_addr == SHUTDOWN_ADDRESS:
            return self.shutdown_register
        assert base_addr == CLOCKS_ADDRESS
        clocks = np.zeros(length // 4, np.uint32)
        clocks[0x100 // 4 : 0x10C // 4] = 20 << 12  # The feedback divisors of the three PLLs: 1000 MHz.
        return clocks

    def allocate(self, shape, dtype):
        address, self.next_address = self.next_address, self.next_address + BUFFER_SPACING
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        self.cached[address], self.dram[address] = np.full((2, size), 0xA5, np.uint8)
        buffer = Buffer(
            shape, dtype, buffer=self.cached[address], device=self, device_address=address, bo=address
        )
        buffer.owner = self
        return buffer

    def free(self, address):
        if address in self.dram and self._is_in_transfer(address):
            self.violations.append("a buffer was freed in the middle of its transfer")
        self.dram.pop(address, None)

    def flush(self, bo, offset, pointer, size):
        if self._is_in_transfer(bo):
            self.violations.append("a buffer was flushed in the middle of its transfer")
        self.dram[bo][:] = self.cached[bo]

    def invalidate(self, bo, offset, pointer, size):
        self.cached[bo][:] = self.dram[bo]

    def _is_in_transfer(self, address):
        return any(c.busy and c.address == address for c in (self.dma.send, self.dma.receive))

    def _get_memory(self, address, size):
        block = self.dram.get(address)
        return block[:size] if block is not None and size <= len(block) else None

    def _process_packet(self, words):
        send_address = self.dma.send.address
        if not np.array_equal(self.cached[send_address], self.dram[send_address]):
            self.violations.append("a buffer was written in the middle of its transfer")
        self.packets.append(len(words))
        return self.fault(self, words) if self.fault else Response(self.core.transfer(words))
