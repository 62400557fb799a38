"""Generate `cim_pkg.sv` and `cim_registers.sv`.

Run `python -m cimcs_fpga.generate` in a checkout.
"""

from pathlib import Path

from cimcs_fpga import register_map
from cimcs_fpga.core import RTL_DIRECTORY
from cimcs_fpga.latencies import LATENCIES
from cimcs_fpga.register_map import REGISTERS, WINDOWS, Register, Window

_BANNER = "// Do not edit: `python -m cimcs_fpga.generate` writes this from {}."
_REGISTER_ADDRESS_BITS = 7


def render_generated_files() -> dict[Path, str]:
    """Return the expected text of each generated file."""
    return {
        RTL_DIRECTORY / "cim_pkg.sv": _render_package(),
        RTL_DIRECTORY / "bus" / "cim_registers.sv": _render_register_file(),
    }


def _render_package() -> str:
    latencies = [
        f"localparam int {name} = {cycles};  // {description}"
        for name, cycles, description in LATENCIES
    ]
    return f"""{_BANNER.format("register_map.py and latencies.py")}
package cim_pkg;
  localparam int IndexBits = {register_map.INDEX_BITS};  // index of a pulse or a table entry
  localparam int SlotBits = {register_map.SLOT_BITS};
  localparam int TripBits = {register_map.TRIP_BITS};
  localparam int CountBits = {register_map.COUNT_BITS};
  localparam int PhaseBits = 4;  // index of a sample within a beat
  localparam int CaptureBits = 22;
  localparam int AddressBits = 30;  // word address

  localparam logic [31:0] IdentityWord = 32'h{register_map.IDENTITY_WORD:08X};
  localparam logic [31:0] NoClockWord = 32'h{register_map.NO_CLOCK_WORD:08X};
  localparam int CoreVersion = {register_map.CORE_VERSION};
  localparam int CouplingsAddress = 'h{WINDOWS["couplings"].offset // 4:X};

  // Pipeline latencies, in cycles.
  /* verilator lint_off UNUSEDPARAM */  // No delay line runs parallel to some of the stages.
{_join_lines(latencies, 2)}
  /* verilator lint_on UNUSEDPARAM */
endpackage
"""


def _render_register_file() -> str:
    registers = REGISTERS.values()
    windows = WINDOWS.values()
    readable = [window for window in windows if window.kind == "read"]
    parameters = [r.name.upper() for r in registers if r.kind == "parameter"] + ["COUPLING_ENTRIES"]
    ports = [port for register in registers for port in _render_ports(register)]
    ports += [f"output logic write_{w.name}_o = 1'b0" for w in windows if w.kind == "write"]
    ports += [f"input  logic [31:0] {w.name}_word_i" for w in readable]
    strobes = [f"{flag}_o" for r in registers if r.kind == "command" for flag in r.flags]
    bits = _REGISTER_ADDRESS_BITS
    groups = _render_read_groups()
    window_mux = "".join(f"from_{w.name} ? {w.name}_word_i : " for w in readable)
    return f"""{_BANNER.format("register_map.py")}
//
// Register file and address decoder. Settings are zero at power-up and are not reset, so the idle
// state persists. A memory returns its word HostReadLatency cycles after `host_address_o`.
module cim_registers #(
{_join_lines([f"parameter int {name} = 8" for name in parameters], 4, ",")}
) (
    input  logic clk_i,
    input  logic bus_write_i,
    input  logic bus_read_i,
    input  logic [cim_pkg::AddressBits-1:0] bus_address_i,
    input  logic [31:0] bus_data_i,
    output logic reply_valid_o = 1'b0,
    output logic [31:0] reply_data_o,
    output logic [cim_pkg::AddressBits-1:0] host_address_o,
    output logic [31:0] host_word_o,
    output logic [63:0] host_pair_o,  // the last two words written, the later in the high half
{_join_lines(ports, 4, ",")}
);
  localparam int AddressBits = cim_pkg::AddressBits;
  localparam int ReadLatency = cim_pkg::HostReadLatency;

  /* verilator lint_off UNUSEDSIGNAL */  // unassigned addresses
  logic [{2**bits - 1}:0] selected;  // one-hot: the register at `host_address_o`
  /* verilator lint_on UNUSEDSIGNAL */
  logic [31:0] previous_word, register_word, delayed_word, {", ".join(groups)};
  logic write_register = 1'b0, read_register, delayed_read;
{_join_lines([f"logic is_{w.name}, from_{w.name};" for w in readable], 2)}

  assign host_pair_o = {{host_word_o, previous_word}};

  always_ff @(posedge clk_i) begin
    if (bus_write_i) {{host_word_o, previous_word}} <= {{bus_data_i, host_word_o}};
    host_address_o <= bus_address_i;
    selected <= {2**bits}'(1) << bus_address_i[{bits - 1}:0];
    write_register <= bus_write_i && bus_address_i >> {bits} == '0;
    read_register <= bus_read_i && bus_address_i >> {bits} == '0;
{_join_lines([_render_window_decoder(window) for window in windows], 4)}
  end

  always_ff @(posedge clk_i) begin
    {{{", ".join(strobes)}}} <= '0;
    if (write_register) begin
{_join_lines([_render_write(r) for r in registers if r.kind in ("setting", "command")], 6)}
    end
  end

  always_ff @(posedge clk_i) begin
    register_word <= {" | ".join(groups)};
    {{{", ".join(groups)}}} <= '0;
    if (read_register) begin
{_join_lines([f"{name} <={terms};" for name, terms in groups.items()], 6)}
    end
  end

  // The read multiplexer above takes two cycles.
  cim_delay #(.WIDTH(32), .CYCLES(ReadLatency - 2)) word_delay (
      .clk_i(clk_i), .data_i(register_word), .data_o(delayed_word)
  );
  cim_delay #(.CYCLES(ReadLatency + 1)) read_delay (
      .clk_i(clk_i), .data_i(bus_read_i), .data_o(delayed_read)
  );
  cim_delay #(.WIDTH({len(readable)}), .CYCLES(ReadLatency)) source_delay (
      .clk_i(clk_i),
      .data_i({{{", ".join(f"is_{w.name}" for w in readable)}}}),
      .data_o({{{", ".join(f"from_{w.name}" for w in readable)}}})
  );

  always_ff @(posedge clk_i) begin
    reply_valid_o <= delayed_read;
    reply_data_o <= {window_mux}delayed_word;
  end
endmodule
"""


def _join_lines(lines: list[str], indent: int, separator: str = "") -> str:
    return f"{separator}\n".join(" " * indent + line for line in lines)


def _list_port_names(register: Register) -> list[str]:
    suffix = "_i" if register.kind == "status" else "_o"
    return [name + suffix for name in register.flags or (register.name,)]


def _render_ports(register: Register) -> list[str]:
    if register.kind == "parameter":
        return []
    bits = register.bits
    top_bit = bits - 1 if isinstance(bits, int) else f"{bits}-1"
    bit_range = "" if register.flags else f"[{top_bit}:0] "
    template = "input  logic {}" if register.kind == "status" else "output logic {} = '0"
    return [template.format(bit_range + name) for name in _list_port_names(register)]


def _render_signal(register: Register) -> str:
    if register.kind == "parameter":
        return register.name.upper()
    names = ", ".join(reversed(_list_port_names(register)))
    return f"{{{names}}}" if register.flags else names


def _render_write(register: Register) -> str:
    source = "host_pair_o" if register.wide else "host_word_o"
    bits = len(register.flags) or register.bits
    address = register.offset // 4 + register.wide
    return f"if (selected[{address}]) {_render_signal(register)} <= {bits}'({source});"


def _render_read_groups() -> dict[str, str]:
    """Return the read multiplexer in groups of 16 addresses, each small enough for one cycle."""
    terms: dict[str, list[str]] = {}
    for register in (r for r in REGISTERS.values() if r.kind != "command"):
        signal = _render_signal(register)
        words = [signal, f"64'({signal}) >> 32"] if register.wide else [signal]
        for address, word in enumerate(words, register.offset // 4):
            term = f"\n          (selected[{address}] ? 32'({word}) : '0)"
            terms.setdefault(f"group_{address // 16}", []).append(term)
    return {name: " |".join(group) for name, group in terms.items()}


def _render_window_decoder(window: Window) -> str:
    base = f"'h{window.offset // 4:X}"
    size = f"2 * {window.entries}" if window.wide else window.entries
    in_range = f"bus_address_i >= {base} &&\n        bus_address_i < AddressBits'({base} + {size})"
    if window.kind == "read":
        return f"is_{window.name} <= {in_range};"
    is_high_word = "bus_address_i[0] && " * window.wide
    return f"write_{window.name}_o <= bus_write_i && {is_high_word}{in_range};"


if __name__ == "__main__":
    for path, text in render_generated_files().items():
        path.write_text(text, encoding="utf-8")
