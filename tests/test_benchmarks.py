"""The benchmark suite's modules import without its peers, and its command line lists them."""

import re
from pathlib import Path

from click.testing import CliRunner

import run

ROOT = Path(__file__).parents[1]


def test_suite_help_lists_every_documented_study():
    result = CliRunner().invoke(run.Suite(), ["--help"], catch_exceptions=False)
    listed = set(re.findall(r"^  (\w+-\w+) ", result.output, re.MULTILINE))
    page = (ROOT / "docs" / "benchmarks.md").read_text(encoding="utf-8")
    assert listed
    assert listed == set(re.findall(r"`([a-z]+-[a-z]+)`", page.partition("## Studies")[2]))


def test_suite_words_without_command_select_speed_rows():
    result = CliRunner().invoke(run.Suite(), ["LEVELS", "socket", "--list"], catch_exceptions=False)
    assert result.output == "solver | levels | socket\n"
