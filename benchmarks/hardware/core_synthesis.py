"""The core's resources and routed clock rate. Each target takes some minutes."""

from pathlib import Path

import click
from msgspec.structs import replace

from cimcs_emulator.profile import load_profile
from cimcs_fpga.core import latency_clocks, rtl_parameters
from cimcs_fpga.synthesis import estimate_xilinx_resources, run_ecp5_flow
from cimcs_protocol.spec import ControllerSpec
from harness.tables import print_table

MOMENTUM_SPEC = ControllerSpec(feedback_laws=("sign", "momentum"), capture_words=16384)
SPECS = {
    "rfsoc": replace(MOMENTUM_SPEC, pulses=2048, capture_words=65536),
    "ecp5": replace(MOMENTUM_SPEC, pulses=256, lanes=32, clock_mhz=125),
    "zynq-7020": load_profile("stanford2016").controller,
}
AVAILABLE = {
    "rfsoc": {"DSP slices": 4272, "block RAMs": 1080, "UltraRAMs": 80},
    "zynq-7020": {"DSP slices": 220, "block RAMs": 140, "logic LUTs": 53200, "flip-flops": 106400},
    "ecp5": {"multipliers": 156, "block RAMs": 208, "LUTs": 83640, "flip-flops": 83640},
}


@click.command(help=__doc__)
@click.argument("target", type=click.Choice(list(SPECS)))
@click.option("--profile", help="A profile's name or file, instead of the target's default core.")
@click.option("--sign-only", is_flag=True, help="Build the core with no other feedback law.")
@click.option("--ultra-ram-banks", default=6, show_default=True, help="For rfsoc.")
@click.option("--seed", default=1, show_default=True, help="For ecp5: the placer's seed.")
def main(target, profile, sign_only, ultra_ram_banks, seed):
    spec = load_profile(profile).controller if profile else SPECS[target]
    if sign_only:
        spec = replace(spec, feedback_laws=("sign",), dense_lanes=0)
    output_directory = Path("sim_build", target + "-sign" * sign_only)
    print(rtl_parameters(spec))
    print(f"latency: {latency_clocks(spec)} cycles; logs: {output_directory}\n")
    if target == "ecp5":
        results = run_ecp5_flow(spec, output_directory, seed)
    elif target == "rfsoc":
        results = estimate_xilinx_resources(spec, output_directory, "xcup", ultra_ram_banks)
    else:
        results = estimate_xilinx_resources(spec, output_directory, "xc7")
    available = AVAILABLE[target]
    utilisation = {
        name: f"{results[name] / count:.0%} of {count}" for name, count in available.items()
    }
    rows = ((name, f"{value:g}", utilisation.get(name, "")) for name, value in results.items())
    print_table([target, "value", "utilisation"], rows)
