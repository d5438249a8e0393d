"""A model of the AD5541A's serial interface, which fails on a violation of its timing.

The limit of 50 MHz and the zero scale at power-on are from the data sheet's first page. The other limits are
assumed: half a period of that clock around each bit, and a whole period around each edge of CS and LDAC.
"""

import math

PERIOD_NS = 20
MIN_INTERVALS_NS = {
    ("sclk", 1): {("sclk", 1): PERIOD_NS, ("sclk", 0): 10, ("din", 0): 10, ("din", 1): 10, ("cs_n", 0): 20},
    ("sclk", 0): {("sclk", 1): 10},
    ("din", 0): {("sclk", 1): 10},
    ("din", 1): {("sclk", 1): 10},
    ("cs_n", 0): {("cs_n", 1): PERIOD_NS, ("sclk", 1): PERIOD_NS},
    ("cs_n", 1): {("sclk", 1): PERIOD_NS},
    ("ldac_n", 0): {("cs_n", 1): PERIOD_NS},
    ("ldac_n", 1): {("ldac_n", 0): 30},
}
"""For each edge, as a pin and its new level: the minimum time since each earlier edge."""


class Ad5541a:
    def __init__(self):
        self.levels = {"cs_n": 1, "din": 0, "ldac_n": 1, "sclk": 0}
        self.edge_times_ns, self.bits, self.input_register = {}, [], 0
        self.code = 0
        self.updates = []
        """The time in nanoseconds and the code of each load of the DAC register."""

    def apply_levels(self, time_ns, **levels):
        edges = [(pin, level) for pin, level in levels.items() if level != self.levels[pin]]
        self.levels |= levels
        times_ns = self.edge_times_ns | dict.fromkeys(edges, time_ns)
        for edge in edges:
            for earlier, limit_ns in MIN_INTERVALS_NS[edge].items():
                earlier_ns = (self.edge_times_ns if earlier == edge else times_ns).get(earlier, -math.inf)
                interval_ns = time_ns - earlier_ns
                assert interval_ns > limit_ns - 1e-3, f"{edge} is {interval_ns:g} ns after {earlier}"
        self.edge_times_ns = times_ns
        if ("sclk", 1) in edges and not self.levels["cs_n"]:
            self.bits.append(self.levels["din"])
        if ("cs_n", 1) in edges:
            assert len(self.bits) == 16, f"a frame has {len(self.bits)} bits"
            self.input_register, self.bits = int("".join(map(str, self.bits)), 2), []
        if not self.levels["ldac_n"] and {("ldac_n", 0), ("cs_n", 1)} & set(edges):
            self.code = self.input_register
            self.updates.append((time_ns, self.code))
