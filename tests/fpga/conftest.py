import os
from pathlib import Path

import pytest
from cocotb_tools.check_results import get_results
from cocotb_tools.runner import get_runner

from cimcs_fpga.core import RTL_DIRECTORY, rtl_sources

BENCH_DIRECTORY = Path(__file__).parent / "benches"


@pytest.fixture
def run_bench(request, tmp_path, monkeypatch):
    """Run cocotb tests on Icarus. With WAVES=1 the waveforms are kept under sim_build/."""
    monkeypatch.syspath_prepend(BENCH_DIRECTORY)
    # Each bench starts a Python of its own, and most of that time would go to compiling imports.
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(request.config.cache.mkdir("bytecode")))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    waves = os.environ.get("WAVES") == "1"
    build_directory = Path("sim_build", request.node.name).resolve() if waves else tmp_path
    # `benchmarks/run.py fpga-mutations` substitutes a mutated copy of the RTL, and selects a test.
    rtl_directory = Path(os.environ.get("CIMCS_RTL", RTL_DIRECTORY))
    selected_test = os.environ.get("CIMCS_BENCH_TEST")

    def run_tests(module, parameters, bench, tests, **environment):
        tests = [selected_test] if selected_test else tests
        runner = get_runner("icarus")
        runner.build(
            sources=[rtl_directory / source.relative_to(RTL_DIRECTORY) for source in rtl_sources()],
            hdl_toplevel=module,
            parameters=parameters,
            build_dir=build_directory,
            always=True,
            timescale=("1ns", "1ps"),
            waves=waves,
        )
        results = runner.test(
            test_module=bench,
            hdl_toplevel=module,
            test_filter=rf"\.({'|'.join(tests)})$",
            seed=os.environ.get("COCOTB_RANDOM_SEED", 1),
            extra_env={"COCOTB_REWRITE_ASSERTION_FILES": "*_bench.py", **environment},
            waves=waves,
        )
        assert get_results(results) == (len(tests), 0)

    return run_tests
