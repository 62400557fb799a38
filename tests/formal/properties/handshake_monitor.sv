// AXI's rule for the source of a channel: `valid` is low in reset, and once it is high, it and
// `payload` are stable until `ready`.
module handshake_monitor #(
    parameter int WIDTH = 1
) (
    input logic aclk, aresetn, valid, ready,
    input logic [WIDTH-1:0] payload,
    output logic violated
);
  logic was_stalled = 1'b0;
  logic [WIDTH-1:0] previous_payload = '0;

  always_ff @(posedge aclk) {was_stalled, previous_payload} <= {valid && !ready, payload};
  assign violated = aresetn ? was_stalled && !(valid && payload == previous_payload) : valid;
endmodule
