"""slang, which follows the SystemVerilog standard strictly, accepts each variant of the core."""

import pytest
from pyslang import Bag, DiagnosticEngine
from pyslang.ast import Compilation, CompilationOptions
from pyslang.syntax import SyntaxTree

from cimcs_fpga.core import TOP_MODULE, rtl_sources


def report_errors(parameters):
    options = CompilationOptions()
    options.topModules = {TOP_MODULE}
    options.paramOverrides = [f"{name}={value}" for name, value in parameters.items()]
    compilation = Compilation(Bag([options]))
    for path in rtl_sources():
        compilation.addSyntaxTree(SyntaxTree.fromFile(str(path)))
    errors = [entry for entry in compilation.getAllDiagnostics() if entry.isError()]
    return DiagnosticEngine.reportAll(compilation.sourceManager, errors)


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"MOMENTUM": 1, "PUSH_PULL": 1, "SAMPLES_PER_CLOCK": 1},
        {"MOMENTUM": 1, "DENSE_LANES": 32, "ULTRA_RAM_BANKS": 1},
    ],
    ids=["sign", "momentum", "dense"],
)
def test_slang_valid_parameters_reports_no_error(parameters):
    assert report_errors(parameters) == ""


def test_slang_invalid_parameter_names_the_rule():
    assert "LANES_must" in report_errors({"LANES": 24})
