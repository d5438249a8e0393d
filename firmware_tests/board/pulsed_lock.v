// The lock as the block design connects it, with Poisson pulses on a detector pin: about one in 9 clocks.
module pulsed_lock (
    input wire ap_clk, ap_rst_n,
    input wire [31:0] delays_TDATA, s_axi_control_WDATA,
    input wire delays_TLAST, delays_TVALID, results_TREADY,
    output wire [255:0] results_TDATA,
    output wire delays_TREADY, results_TLAST, results_TVALID,
    input wire [7:0] s_axi_control_AWADDR, s_axi_control_ARADDR,
    input wire [3:0] s_axi_control_WSTRB,
    input wire s_axi_control_AWVALID, s_axi_control_WVALID, s_axi_control_BREADY, s_axi_control_ARVALID, s_axi_control_RREADY,
    output wire s_axi_control_AWREADY, s_axi_control_WREADY, s_axi_control_BVALID, s_axi_control_ARREADY, s_axi_control_RVALID,
    output wire [31:0] s_axi_control_RDATA
);
    reg [31:0] state = 1;
    always @(posedge ap_clk) state <= state * 1664525 + 1013904223;
    photonest_lock lock (
        .core_reset(1'b0), .detector({1'b0, state[31:29] == 0}), .gate(1'b0),
        .dither(), .dac_cs_n(), .dac_din(), .dac_ldac_n(), .dac_sclk(), .sigma_delta(), .locked(),
        .results_TKEEP(), .s_axi_control_BRESP(), .s_axi_control_RRESP(), .*
    );
endmodule
