// Drives the ports of the Verilog core for the pipe protocol of photonest.board.simulated.
// A nonzero argument seeds random stalls on both streams. Request 4 returns the last packet's clock counts.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

#include "Vcore.h"

namespace {

enum Request : uint32_t { WRITE = 1, READ = 2, PACKET = 3, CLOCKS = 4 };
// Detects a hang in an edited core. A correct core is never idle for this many clocks.
constexpr int TIMEOUT_CLOCKS = 10000;
constexpr int STATUS_HUNG = 3;

// Alternates between running and stalling, for random numbers of clocks up to `max_clocks`.
struct Stalls {
    std::mt19937 random;
    uint32_t max_clocks, remaining_clocks = 0;
    bool is_stalled = true;

    bool advance() {
        if (!remaining_clocks--) {
            is_stalled = !is_stalled && max_clocks;
            remaining_clocks = max_clocks ? random() % max_clocks >> (random() % 2 ? 8 : 0) : UINT32_MAX;
        }
        return is_stalled;
    }
};

struct Bench {
    Vcore core;
    int idle_clocks = 0;
    Stalls input_stalls, output_stalls;
    // In the last packet: the clocks that took its last delay, its last result and its trailer.
    uint32_t delay_clock = 0, result_clock = 0, trailer_clock = 0;

    // An output stall can be long enough to fill the compact core's result queue.
    explicit Bench(uint32_t seed)
        : input_stalls{std::mt19937(seed), seed ? 300u : 0u}, output_stalls{std::mt19937(~seed), seed ? 4000u : 0u} {
        core.ap_rst_n = 0;
        drive_clock_low();
        drive_clock_high();
        core.ap_rst_n = core.results_TREADY = core.s_axi_control_BREADY = core.s_axi_control_RREADY = 1;
        core.s_axi_control_WSTRB = 0xf;
    }

    // After this the outputs are those that the next rising edge sees.
    void drive_clock_low() {
        core.ap_clk = 0;
        core.eval();
    }

    void drive_clock_high() {
        core.ap_clk = 1;
        core.eval();
        if (++idle_clocks > TIMEOUT_CLOCKS) std::exit(STATUS_HUNG);
    }

    void write(uint32_t offset, uint32_t value) {
        core.s_axi_control_AWADDR = offset & 0x7f;
        core.s_axi_control_WDATA = value;
        core.s_axi_control_AWVALID = core.s_axi_control_WVALID = 1;
        for (bool has_response = false; !has_response;) {
            drive_clock_low();
            const bool address_accepted = core.s_axi_control_AWREADY, data_accepted = core.s_axi_control_WREADY;
            has_response = core.s_axi_control_BVALID;
            drive_clock_high();
            if (address_accepted) core.s_axi_control_AWVALID = 0;
            if (data_accepted) core.s_axi_control_WVALID = 0;
        }
    }

    uint32_t read(uint32_t offset) {
        core.s_axi_control_ARADDR = offset & 0x7f;
        core.s_axi_control_ARVALID = 1;
        for (;;) {
            drive_clock_low();
            const bool address_accepted = core.s_axi_control_ARREADY, has_response = core.s_axi_control_RVALID;
            const uint32_t value = core.s_axi_control_RDATA;
            drive_clock_high();
            if (address_accepted) core.s_axi_control_ARVALID = 0;
            if (has_response) return value;
        }
    }

    std::vector<uint32_t> exchange(const std::vector<uint32_t> &delays) {
        std::vector<uint32_t> response;
        size_t sent = 0, beat_count = 0;
        uint32_t clock = 0;
        for (bool ended = delays.empty(), is_offered = false; !ended; ++clock) {
            // An offered delay stays valid until it is accepted.
            is_offered = (!input_stalls.advance() || is_offered) && sent < delays.size();
            core.delays_TVALID = is_offered;
            core.delays_TLAST = sent + 1 == delays.size();
            core.delays_TDATA = is_offered ? delays[sent] : clock * 0x9e3779b9u;
            core.results_TREADY = !output_stalls.advance();
            drive_clock_low();
            if (is_offered && core.delays_TREADY) {
                ++sent;
                is_offered = false;
                idle_clocks = 0;
                delay_clock = clock;
            }
            if (core.results_TVALID && core.results_TREADY) {
                const uint32_t *beat = core.results_TDATA.data();
                response.insert(response.end(), beat, beat + sizeof core.results_TDATA / sizeof *beat);
                ended = core.results_TLAST;
                (ended ? trailer_clock : result_clock) = clock;
                if (++beat_count <= sent) idle_clocks = 0;
            }
            if (core.results_TVALID && !core.results_TREADY) --idle_clocks;
            drive_clock_high();
        }
        core.delays_TVALID = 0;
        return response;
    }
};

std::vector<uint32_t> receive(size_t count) {
    std::vector<uint32_t> words(count);
    if (std::fread(words.data(), sizeof(uint32_t), count, stdin) != count) std::exit(0);
    return words;
}

void reply(const std::vector<uint32_t> &words) {
    std::fwrite(words.data(), sizeof(uint32_t), words.size(), stdout);
    std::fflush(stdout);
}

}  // namespace

int main(int argument_count, char **arguments) {
    // Registers with no reset start at random, as they may be after any reset on a board.
    Verilated::randReset(2);
    Verilated::randSeed(1);
    Verilated::threadContextp()->threads(1);
    Bench bench(argument_count > 1 ? std::strtoul(arguments[1], nullptr, 10) : 0);
    for (;;) {
        const std::vector<uint32_t> request = receive(2);
        bench.idle_clocks = 0;
        if (request[0] == WRITE) {
            bench.write(request[1], receive(1)[0]);
        } else if (request[0] == READ) {
            reply({bench.read(request[1])});
        } else if (request[0] == PACKET) {
            const std::vector<uint32_t> response = bench.exchange(receive(request[1]));
            reply({static_cast<uint32_t>(response.size())});
            reply(response);
        } else if (request[0] == CLOCKS) {
            reply({bench.delay_clock, bench.result_clock, bench.trailer_clock});
        } else {
            return 2;
        }
    }
}
