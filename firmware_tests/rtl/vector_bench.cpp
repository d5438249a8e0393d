// Applies test vectors to a module with the ports clk, stimulus[127:0] and response[63:0].
// Reads a stimulus for each clock edge, the rising one first, and writes the response after each rising edge.
#include <cstdint>
#include <cstdio>

#include "Vcore.h"
#include "verilated.h"

int main() {
    VerilatedContext context;
    context.randReset(2);  // Only registers with an initial value may rely on one.
    context.randSeed(1);
    Vcore top{&context};
    top.clk = 0;
    while (std::fread(top.stimulus.data(), 16, 1, stdin)) {
        top.eval();
        top.clk = !top.clk;
        top.eval();
        const uint64_t response = top.response;
        if (top.clk) std::fwrite(&response, sizeof response, 1, stdout);
    }
}
