// Connects the serial pins of simulated_board to a terminal on standard input and output, bit by bit,
// and its other pins to a socket.
// Arguments: the host's bit duration in clocks, which may be fractional, the socket's descriptor, and
// +bit_clocks=N for the design's bit duration.
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <deque>
#include <string>
#include <vector>

#include "Vcore.h"
#include "verilated.h"

const int STARTUP_CLOCKS = 100, SERIAL_POLL_CLOCKS = 4096;

void write_all(int descriptor, const void* data, size_t size) {
    for (ssize_t count; size; size -= count, data = static_cast<const char*>(data) + count)
        if ((count = write(descriptor, data, size)) <= 0) std::exit(0);
}

struct SerialPort {
    const double bit_clocks;
    std::deque<unsigned char> input;
    std::string output;
    double input_start = STARTUP_CLOCKS, output_start = 0;
    bool is_receiving = false;
    int output_bit_count = 0, output_bits = 0;

    void flush() {
        write_all(1, output.data(), output.size());
        output.clear();
    }

    void read_available(long clock) {
        pollfd descriptor{0, POLLIN, 0};
        if (poll(&descriptor, 1, 0) <= 0) return;
        unsigned char bytes[4096];
        const ssize_t count = read(0, bytes, sizeof bytes);
        if (count <= 0) std::exit(0);
        if (input.empty() && clock > input_start) input_start = clock;
        input.insert(input.end(), bytes, bytes + count);
    }

    bool get_level(long clock) {
        if (!input.empty() && clock >= input_start + 10 * bit_clocks) {
            input.pop_front();
            input_start += 10 * bit_clocks;
        }
        const bool is_sending = !input.empty() && clock >= input_start;
        return !is_sending || (1 << 9 | input.front() << 1) >> int((clock - input_start) / bit_clocks) & 1;
    }

    void sample_level(long clock, bool level) {
        if (!is_receiving && !level && clock > STARTUP_CLOCKS) {
            is_receiving = true;
            output_start = clock;
            output_bit_count = output_bits = 0;
        }
        if (is_receiving && clock >= output_start + (output_bit_count + 0.5) * bit_clocks) {
            output_bits |= level << output_bit_count;
            if (++output_bit_count == 10) {
                if (level) output.push_back(output_bits >> 1);  // A byte without its stop bit is lost.
                is_receiving = false;
            }
        }
    }
};

// All values are 64-bit integers. A request is a clock count N and the input pins at each of the 2 N clock
// edges, one byte each. Its response is the present clock, the sigma-delta pin's high clocks, a row count, and
// the rows since the last response. From a request on, time advances only in requests, until one has N = 0.
struct PinPort {
    const int descriptor;
    std::vector<uint8_t> levels;
    size_t edge = 0;
    std::vector<int64_t> rows;
    int64_t row_count = 0, high_clocks = 0;
    int output_pins = -1;
    bool controls_time = false;

    void receive(void* data, ssize_t size) {
        if (size && recv(descriptor, data, size, MSG_WAITALL) != size) std::exit(0);
    }

    void read_request(long clock) {
        int64_t clock_count;
        receive(&clock_count, sizeof clock_count);
        levels.resize(2 * clock_count);
        receive(levels.data(), levels.size());
        edge = high_clocks = 0;
        controls_time = clock_count > 0;
        if (!controls_time) respond(clock);
    }

    void respond(long clock) {
        const int64_t header[] = {clock, high_clocks, row_count};
        write_all(descriptor, header, sizeof header);
        write_all(descriptor, rows.data(), rows.size() * sizeof rows[0]);
        rows.clear();
        row_count = 0;
    }

    int get_next_levels() { return controls_time ? levels[edge++] : 0; }

    // A row has a clock in which an output pin changed or a strobe was set, the pins, the strobes and the probes.
    void record(long clock, const Vcore& top) {
        high_clocks += top.sigma_delta;
        if (top.output_pins == output_pins && !(top.strobes && clock > STARTUP_CLOCKS)) return;
        output_pins = top.output_pins;
        rows.insert(rows.end(), {clock, output_pins, clock > STARTUP_CLOCKS ? top.strobes : 0});
        for (int index = 0; index < 6; ++index) rows.push_back(int32_t(top.probes[index]));
        ++row_count;
    }
};

int main(int argc, char** argv) {
    VerilatedContext context;
    context.commandArgs(argc, argv);
    context.randReset(2);  // Only registers with an initial value may rely on one.
    context.randSeed(1);
    Vcore top{&context};
    top.clk = 0;
    top.eval();
    SerialPort serial{std::atof(argv[1])};
    PinPort pins{std::atoi(argv[2])};

    long last_active_clock = STARTUP_CLOCKS;
    for (long clock = 0;; ++clock) {
        while (pins.controls_time && pins.edge == pins.levels.size()) {
            serial.flush();
            pins.respond(clock);
            pins.read_request(clock);
        }
        // Otherwise simulated time stops while the design is idle and there is no input.
        while (!pins.controls_time && serial.input.empty() && clock > last_active_clock + 100 + 20 * serial.bit_clocks) {
            serial.flush();
            pollfd descriptors[] = {{0, POLLIN, 0}, {pins.descriptor, POLLIN, 0}};
            poll(descriptors, 2, -1);
            if (descriptors[0].revents) serial.read_available(clock);
            else if (descriptors[1].revents) pins.read_request(clock);
        }
        if (clock % SERIAL_POLL_CLOCKS == 0) {
            serial.flush();
            serial.read_available(clock);
        }

        top.serial_input = serial.get_level(clock);
        for (const int level : {1, 0}) {
            top.input_pins = pins.get_next_levels();
            top.clk = level;
            top.eval();
        }
        serial.sample_level(clock, top.serial_output);
        pins.record(clock, top);
        if (clock > STARTUP_CLOCKS && (!serial.input.empty() || serial.is_receiving || top.busy)) last_active_clock = clock;
    }
}
