// Replaces the PLL: the bench's clock is the core's, and the command line gives the serial port's divisor.
module photonest_clock (
    input wire oscillator,
    output wire clk, locked,
    output reg [5:0] bit_clocks
);
    assign clk = oscillator;
    assign locked = 1;
    initial if (!$value$plusargs("bit_clocks=%d", bit_clocks)) $fatal;
endmodule
