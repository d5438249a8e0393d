// The design's pins as two vectors, with probes of the servo's inputs for a comparison with the reference.
module simulated_board (
    input wire clk, serial_input,
    output wire serial_output, busy,
    input wire [2:0] input_pins,
    output wire [5:0] output_pins,
    output wire sigma_delta,
    output wire [3:0] strobes,
    output wire [191:0] probes
);
    wire [2:0] led;
    assign busy = led[1];
    photonest_ulx3s top (
        .clk_25mhz(clk), .ftdi_txd(serial_input), .ftdi_rxd(serial_output), .led(led), .wifi_gpio0(),
        .detector(input_pins[1:0]), .gate(input_pins[2]), .sigma_delta(sigma_delta),
        .dac_cs_n(output_pins[0]), .dac_din(output_pins[1]), .dac_ldac_n(output_pins[2]), .dac_sclk(output_pins[3]),
        .dither(output_pins[4]), .locked(output_pins[5])
    );
`ifdef IS_NETLIST
    assign {strobes, probes} = 0;
`else
    assign strobes = {top.lock.result_valid, top.lock.gap, top.lock.has_accepted, top.lock.step} & {4{top.lock.running}};
    assign probes = {
        31'd0, top.lock.accepted_phase, top.lock.accepted_word,
        30'd0, top.lock.flags, top.lock.drift, top.lock.variance, top.lock.mean
    };
`endif
endmodule
