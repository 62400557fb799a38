"""The manual's Python examples run, and its links and commands exist."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from cimcs.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_code_blocks(page, language):
    pattern = rf"(?<!<!-- no-run -->\n)^```{language}\n(.*?)^```"
    return re.findall(pattern, page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if find_code_blocks(p, "python")], ids=lambda p: p.name
)
def test_docs_python_examples_exit_successfully(page, tmp_path):
    script = tmp_path / "example.py"
    script.write_text("\n".join(find_code_blocks(page, "python")), encoding="utf-8")
    process = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_docs_relative_links_resolve():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text(encoding="utf-8"))
    ]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_docs_shell_examples_use_existing_commands_and_options():
    lines = [
        line
        for page in PAGES
        for block in find_code_blocks(page, "(?:sh|bash|console)")
        for line in re.findall(r"^(?:\$ )?cimcs (.*)", block.replace("\\\n", " "), re.MULTILINE)
    ]
    assert lines
    for line in lines:
        command, arguments = main, shlex.split(line, comments=True)
        while isinstance(command, click.Group) and arguments and not arguments[0].startswith("-"):
            command = command.get_command(click.Context(command), arguments.pop(0))
            assert command is not None, line
        valid_options = {"--help"}.union(*(p.opts + p.secondary_opts for p in command.params))
        assert {
            argument.split("=")[0] for argument in arguments if argument.startswith("--")
        } <= valid_options, line
