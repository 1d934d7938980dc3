"""Runs the Python and the C++ that the README and the manual show."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import compile_program

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    """Indented ones are parts of the engine, and no programs."""
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.name
    )


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pages_with("python")
@pytest.mark.usefixtures("checkout")
def test_python(page):
    subprocess.run(
        [sys.executable, "-W", "error", "-c", "".join(blocks(page, "python"))], check=True
    )


@pages_with("cpp")
@pytest.mark.usefixtures("checkout")
def test_cpp(page):
    lines = "".join(blocks(page, "cpp")).splitlines(keepends=True)
    includes = [line for line in lines if line.startswith("#")]
    body = [line for line in lines if line not in includes]
    Path("page.cpp").write_text("".join([*includes, "int main() {\n", *body, "}"]))
    subprocess.run([compile_program(Path("page.cpp"))], check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\(([^#):]*)#?([^):]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-").lower() for x in headings]
