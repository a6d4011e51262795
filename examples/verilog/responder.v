// A RoCE v2 responder for RDMA writes, with one RC QP and one region, over IPv4.
// It is written to be read, not to be fast: it stores each packet, judges it, copies its payload one
// byte a cycle, and then sends the ACK.
module responder #(
    parameter BYTES = 8,     // In a beat of either AXI-Stream. The first byte is the lowest.
    parameter ETHERNET = 1,  // With 0, the streams carry bare IP packets.
    parameter [47:0] MAC = 48'h02_00_00_00_00_02,
    parameter [31:0] IP = {8'd192, 8'd0, 8'd2, 8'd2},
    parameter [23:0] QP = 17,
    parameter [63:0] REGION_ADDRESS = 64'h1000_0000,
    parameter REGION_BYTES = 65536,
    parameter [31:0] RKEY = 32'h1234
) (
    input clk,
    input rst,  // Also starts the QP anew, at first_psn.

    input [8*BYTES-1:0] rx_tdata,
    input [BYTES-1:0] rx_tkeep,
    input rx_tlast,
    input rx_tvalid,
    output rx_tready,

    output reg [8*BYTES-1:0] tx_tdata,
    output reg [BYTES-1:0] tx_tkeep,
    output reg tx_tlast,
    output reg tx_tvalid,
    input tx_tready,

    input [23:0] peer_qp,
    input [23:0] first_psn,
    input [12:0] mtu,
    input writable,
    output reg failed,  // The QP is in its error state.

    input [2:0] bug  // Plants one of the bugs below, or none with 0.
);
  localparam IGNORES_ICRC = 1, REPEATS_NAK = 2, FORGETS_WRAP = 3, OVERRUNS_REGION = 4, WRITES_PAD = 5;

  localparam [7:0] FIRST = 8'h06, MIDDLE = 8'h07, LAST = 8'h08, ONLY = 8'h0a, ACKNOWLEDGE = 8'h11;
  localparam [7:0] ACK = 8'h1f, NAK_SEQUENCE = 8'h60, NAK_INVALID = 8'h61, NAK_ACCESS = 8'h62;
  localparam RECEIVE = 0, JUDGE = 1, COPY = 2, ANSWER = 3, SEND = 4;
  // Where the IP header starts. The other offsets count from there.
  localparam LINK = ETHERNET ? 14 : 0, BTH = 28, RETH = 40, HEADERS = LINK + 56;
  localparam MOST_BYTES = HEADERS + 4096 + 4, REPLY_BYTES = 14 + 48;

  reg [7:0] memory[0:REGION_BYTES-1]  /* verilator public_flat_rw */;
  reg [7:0] packet[0:MOST_BYTES-1];
  reg [8*HEADERS-1:0] headers;  // The packet's first bytes again, with the first one highest.
  reg [8*REPLY_BYTES-1:0] reply;
  reg [2:0] state;
  reg [31:0] crc, offset, remaining;
  reg [23:0] expected_psn, msn, answer_psn;
  reg [7:0] syndrome;
  reg in_message, has_sent_nak;
  integer size, copied, unsent, i;

  `define FIELD(at, bytes) headers[8*(HEADERS-LINK-(at))-1-:8*(bytes)]
  wire [15:0] ethertype = ETHERNET ? headers[8*(HEADERS-12)-1-:16] : 16'h0800;
  wire [47:0] peer_mac = headers[8*(HEADERS-6)-1-:48];
  wire [15:0] ip_length = `FIELD(2, 2);
  wire [31:0] peer_ip = `FIELD(12, 4);
  wire [7:0] opcode = `FIELD(BTH, 1), flags = `FIELD(BTH + 1, 1), ack_request = `FIELD(BTH + 8, 1);
  wire [15:0] pkey = `FIELD(BTH + 2, 2);
  wire [23:0] psn = `FIELD(BTH + 9, 3);
  wire [63:0] address = `FIELD(RETH, 8);
  wire [31:0] rkey = `FIELD(RETH + 8, 4), length = `FIELD(RETH + 12, 4);

  wire starts = opcode == FIRST || opcode == ONLY, ends = opcode == LAST || opcode == ONLY;
  wire [31:0] payload_at = starts ? RETH + 16 : RETH;
  wire [31:0] pad = flags[5:4], payload = ip_length - payload_at - pad - 4;
  wire [31:0] due = starts ? length : remaining;
  wire [23:0] distance = psn - expected_psn;
  wire is_duplicate = bug == FORGETS_WRAP ? psn < expected_psn : distance[23];

  wire asks_for_mac = ETHERNET && ethertype == 16'h0806 && `FIELD(6, 2) == 1 && `FIELD(24, 4) == IP;
  // The CRC of a packet with its own right CRC is a constant.
  wire is_whole = size >= LINK + ip_length && size <= MOST_BYTES && (crc == 32'hdebb20e3 || bug == IGNORES_ICRC);
  wire is_for_qp = ethertype == 16'h0800 && `FIELD(0, 1) == 8'h45 && `FIELD(9, 1) == 17 && `FIELD(16, 4) == IP
      && `FIELD(22, 2) == 4791 && `FIELD(BTH + 5, 3) == QP && flags[3:0] == 0 && pkey[14:0] == 15'h7fff;
  wire is_rc_request = opcode[7:5] == 0 && (opcode < 8'h0d || opcode > 8'h12);
  wire is_valid = (starts || ends || opcode == MIDDLE) && starts != in_message && payload <= mtu
      && (ends ? payload == due : payload == mtu && payload < due);
  wire [64:0] end_address = {1'b0, address} + length - (bug == OVERRUNS_REGION);
  wire is_allowed = !starts || length == 0
      || (writable && rkey == RKEY && address >= REGION_ADDRESS && end_address <= REGION_ADDRESS + REGION_BYTES);

  // The ICRC starts with eight bytes of ones, which leave this. It takes ones for the bytes that a
  // switch may change, too.
  localparam [31:0] CRC_START = 32'hdebb20e3;
  function automatic [31:0] crc_with(input [31:0] so_far, input integer at, input [7:0] value);
    begin
      crc_with = so_far ^ (at == 1 || at == 8 || at == 10 || at == 11 || at == 26 || at == 27 || at == 32 ? 8'hff : value);
      repeat (8) crc_with = crc_with >> 1 ^ (crc_with[0] ? 32'hedb88320 : 0);
    end
  endfunction

  function automatic [8*48-1:0] acknowledgement(input [31:0] to);
    reg [8*44-1:0] bytes;
    reg [31:0] sum;
    integer at;
    begin
      bytes = {32'h4500_0030, 32'h0000_4000, 32'h4011_0000, IP, to, 16'hc000, 16'd4791, 32'h001c_0000,
               ACKNOWLEDGE, 24'h40_ffff, 8'h00, peer_qp, 8'h00, answer_psn, syndrome, msn};
      sum = 0;
      for (at = 0; at < 20; at = at + 2) sum = sum + bytes[8*(44-at)-1-:16];
      repeat (2) sum = sum[15:0] + sum[31:16];
      bytes[8*(44-10)-1-:16] = ~sum[15:0];
      sum = CRC_START;
      for (at = 0; at < 44; at = at + 1) sum = crc_with(sum, at, bytes[8*(44-at)-1-:8]);
      acknowledgement = {bytes, ~sum[7:0], ~sum[15:8], ~sum[23:16], ~sum[31:24]};
    end
  endfunction

  task answer(input [7:0] with_syndrome, input [23:0] with_psn);
    begin
      syndrome <= with_syndrome;
      answer_psn <= with_psn;
      failed <= with_syndrome > NAK_SEQUENCE;
      state <= ANSWER;
    end
  endtask

  task take_beat;
    begin
      if (size == 0) crc = CRC_START;
      for (i = 0; i < BYTES; i = i + 1) if (rx_tkeep[i]) begin
        if (size < HEADERS) headers[8*(HEADERS-size)-1-:8] = rx_tdata[8*i+:8];
        if (size < MOST_BYTES) packet[size] = rx_tdata[8*i+:8];
        // What follows the IP packet is Ethernet's padding.
        if (size >= LINK && (size < LINK + 4 || size < LINK + `FIELD(2, 2))) crc = crc_with(crc, size - LINK, rx_tdata[8*i+:8]);
        size = size + 1;
      end
      if (rx_tlast) state <= JUDGE;
    end
  endtask

  task judge;
    begin
      state <= RECEIVE;
      if (asks_for_mac) begin
        reply <= {peer_mac, MAC, 80'h0806_0001_0800_0604_0002, MAC, IP, `FIELD(8, 10), 160'b0};
        unsent <= 60;
        state <= SEND;
      end else if (is_whole && is_for_qp && is_rc_request && !failed) begin
        if (is_duplicate) answer(ACK, expected_psn - 1);
        else if (distance != 0) begin
          if (!has_sent_nak || bug == REPEATS_NAK) answer(NAK_SEQUENCE, expected_psn);
          has_sent_nak <= 1;
        end else if (!is_valid) answer(NAK_INVALID, psn);
        else if (!is_allowed) answer(NAK_ACCESS, psn);
        else begin
          if (starts) offset <= address - REGION_ADDRESS;
          remaining <= due - payload;
          in_message <= !ends;
          expected_psn <= psn + 1;
          msn <= msn + ends;
          has_sent_nak <= 0;
          copied <= 0;
          state <= COPY;
        end
      end
      size = 0;
    end
  endtask

  assign rx_tready = state == RECEIVE && !rst;

  always @(posedge clk) begin
    if (tx_tready) tx_tvalid <= 0;
    if (rst) begin
      {state, msn, in_message, has_sent_nak, failed, tx_tvalid} <= 0;
      expected_psn <= first_psn;
      size = 0;
    end else case (state)
      RECEIVE: if (rx_tvalid) take_beat;
      JUDGE: judge;
      COPY:
        if (copied < payload + (bug == WRITES_PAD ? pad : 0)) begin
          memory[offset] <= packet[LINK+payload_at+copied];
          offset <= offset + 1;
          copied <= copied + 1;
        end else if (ack_request[7]) answer(ACK, psn);
        else state <= RECEIVE;
      ANSWER: begin
        reply <= {peer_mac, MAC, 16'h0800, acknowledgement(peer_ip)} << 8 * (14 - LINK);
        unsent <= LINK + 48;
        state <= SEND;
      end
      default:
        if (!tx_tvalid || tx_tready) begin
          for (i = 0; i < BYTES; i = i + 1) begin
            tx_tdata[8*i+:8] <= reply << 8 * i >> 8 * (REPLY_BYTES - 1);
            tx_tkeep[i] <= i < unsent;
          end
          tx_tlast <= unsent <= BYTES;
          tx_tvalid <= 1;
          reply <= reply << 8 * BYTES;
          unsent <= unsent - BYTES;
          if (unsent <= BYTES) state <= RECEIVE;
        end
    endcase
  end
endmodule
