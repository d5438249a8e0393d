// Properties of photonest_packets and its queue, for any sender, any receiver and a reset at any clock.
// The estimator is abstract: any delay may give a result, which holds its sequence number and its packet's.
// With SERIAL = 0 that takes a fixed time, as in the unrolled core, and otherwise any time, as in the compact core.
module packets_properties #(parameter SERIAL = 0) (
    input wire clk, reset_request,
    input wire input_data, input_last, input_valid, output_ready,
    input wire completes, finishes, estimator_is_willing
);
    reg has_started = 0;
    wire reset = reset_request || !has_started;
    always @(posedge clk) has_started <= 1;

    wire input_ready, output_last, output_valid, delay_valid, has_capacity;
    wire [127:0] output_data;
    wire [30:0] delay_word;
    reg requested, busy, idle;
    wire result_valid = SERIAL ? busy && finishes : requested;
    reg [2:0] pending_count;
    reg [3:0] produced_count, packet_count, result_packet;
    photonest_packets #(.WORDS(4), .COUNT_BITS(1), .DRAIN_CLOCKS(3), .IN_FLIGHT(SERIAL ? 1 : 3)) packets (
        .clk(clk), .reset(reset),
        .input_data({31'd0, input_data}), .input_last(input_last), .input_valid(input_valid), .input_ready(input_ready),
        .output_data(output_data), .output_last(output_last), .output_valid(output_valid), .output_ready(output_ready),
        .next_window(32'd1), .next_stride(32'd1), .next_reset_token(32'd0),
        .delay_valid(delay_valid), .delay_word(delay_word), .has_capacity(has_capacity),
        .model_loaded(1'b1), .shortest_window(1'b1), .longest_window(1'b1),
        .estimator_ready(!SERIAL || (estimator_is_willing && pending_count < 3)), .estimator_idle(!SERIAL || idle),
        .result_valid(result_valid), .result({92'd0, result_packet, 28'd0, produced_count})
    );

    wire accepts = input_valid && input_ready, delivers = output_valid && output_ready;
    wire requests = delay_valid && completes, starts = pending_count != 0 && !busy && has_capacity;
    reg [3:0] delay_packet;
    always @(posedge clk) begin
        if (accepts) {delay_packet, packet_count} <= {packet_count, packet_count + input_last};
        if (delay_valid) result_packet <= delay_packet;
        requested <= requests;
        pending_count <= SERIAL ? pending_count + requests - starts : 0;
        busy <= starts || (busy && !result_valid);
        idle <= pending_count == 0 && !busy;
        produced_count <= produced_count + result_valid;
        if (reset) {requested, busy, pending_count, produced_count, packet_count} <= 0;
    end

    reg was_accepted, was_stalled, previous_input;
    reg [8:0] previous_output;
    reg [3:0] delivered_count, trailer_count, packet_result_count;
    reg [5:0] quiet_line;
    always @(posedge clk) begin
        {was_accepted, previous_input} <= {accepts, input_data};
        {was_stalled, previous_output} <= {output_valid && !output_ready, output_last, output_data[35:32], output_data[3:0]};
        if (delivers && output_last) {trailer_count, packet_result_count} <= {trailer_count + 4'd1, 4'd0};
        if (delivers && !output_last) {delivered_count, packet_result_count} <= {delivered_count + 4'd1, packet_result_count + 4'd1};
        quiet_line <= {quiet_line, !accepts && !busy && pending_count == 0 && !output_valid};
        if (reset) {delivered_count, trailer_count, packet_result_count, quiet_line} <= 0;
    end

    always @* if (reset) assert (!input_ready && !output_valid);
    else begin
        // The estimator gets each accepted delay once.
        assert (delay_valid == was_accepted);
        if (delay_valid) assert (delay_word == previous_input);
        // A stalled beat is stable. An overflow of the queue would overwrite it.
        if (was_stalled) assert (output_valid && {output_last, output_data[35:32], output_data[3:0]} == previous_output);
        // Results leave once each, in order, and before their packet's trailer, which counts them.
        if (output_valid && !output_last) assert (output_data[3:0] == delivered_count && output_data[35:32] == trailer_count);
        if (output_valid && output_last) assert (output_data[3:0] == packet_result_count && trailer_count != packet_count);
        // Once all is quiet, nothing is left behind, and the input is open.
        if (&quiet_line && !output_valid)
            assert (delivered_count == produced_count && trailer_count == packet_count && (input_ready || (SERIAL && !estimator_is_willing)));
    end
endmodule
