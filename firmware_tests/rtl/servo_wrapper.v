// Connects the servo to vector_bench.cpp. While `loads` is set, the variance word shifts into the settings.
module wrapper(input wire clk, input wire [127:0] stimulus, output wire [63:0] response);
    wire loads = stimulus[8];
    reg [383:0] settings;
    always @(posedge clk) if (loads) settings <= {stimulus[95:64], settings[383:32]};
    assign response[63:22] = 0;
    photonest_servo servo (
        .clk(clk), .settings(settings), .hold(stimulus[0]), .step(stimulus[1]), .photon(stimulus[2]), .gap(stimulus[3]),
        .result_valid(stimulus[4]), .photon_phase(stimulus[5]), .reset(stimulus[6]), .enable(!stimulus[7]), .flags(stimulus[10:9]),
        .mean(stimulus[63:32]), .variance(stimulus[95:64]), .drift(stimulus[127:96]),
        .output_code(response[15:0]), .state(response[18:16]), .restart(response[19]), .output_valid(response[20]), .locked(response[21])
    );
endmodule
