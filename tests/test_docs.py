import inspect
import re
import shlex
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from typer.main import get_command
from typer.testing import CliRunner

import distroc as dr
from distroc.cli.app import app

ROOT = Path(__file__).resolve().parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    assert CliRunner().invoke(app, ["demo", "--out", str(folder)]).exit_code == 0
    return folder


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
@pytest.mark.slow
def test_the_examples_run_and_the_links_lead_somewhere(page, demo, tmp_path, monkeypatch, request):
    monkeypatch.chdir(shutil.copytree(demo, tmp_path / "demo"))
    if "#public-data" in page.read_text(encoding="utf-8"):
        Path("data").symlink_to(request.getfixturevalue("data"))
    for spec in blocks(page, "toml"):
        Path("study.toml").write_text(spec)
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    for line in lines:
        if line.startswith("distroc "):
            result = CliRunner().invoke(app, shlex.split(line)[1:])
            assert result.exit_code == 0, result.output
    code = [block for block in blocks(page, "python") if not block.startswith("# distroc/")]
    names = {}
    for block in code:
        exec(compile(block, page.name, "exec"), names)
        plt.close("all")  # as a notebook does after each cell
    prose = re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", prose):
        target = page.parent / link if link else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), f"{link}#{anchor}"


PUBLIC = {name: getattr(dr, name) for name in dr.__all__ if name != "plot"}
PUBLIC |= {f"plot.{name}": getattr(dr.plot, name) for name in dr.plot.__all__}
METHODS = {
    f"{name}.{member}": getattr(value, member)
    for name, value in PUBLIC.items()
    if inspect.isclass(value)
    for member in vars(value)
    if callable(getattr(value, member, None)) and not re.match(r"_|set_|get_", member)
}


def test_the_api_reference_lists_every_public_name():
    page = (ROOT / "docs/reference/api.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"(?m)^   ([\w.]+)$", page)) == sorted(PUBLIC)


def test_every_public_name_has_a_full_docstring():
    for name, value in (PUBLIC | METHODS).items():
        text = inspect.getdoc(value)
        assert "See Also\n---" in text, name
        if inspect.isclass(value):
            continue
        signature = inspect.signature(value)
        assert "Returns\n---" in text or signature.return_annotation in (None, "None"), name
        listed = re.findall(r"\w+", " ".join(re.findall(r"(?m)^([\w, *]+?)(?: : |$)", text)))
        assert set(signature.parameters) - {"self"} <= set(listed), name


def test_every_command_and_flag_is_described():
    text = (ROOT / "docs/reference/command-line.md").read_text(encoding="utf-8")
    described = set(re.findall(r"--[\w-]+", text))
    for name, command in get_command(app).commands.items():
        assert re.search(rf"\| `{name}\b", text)
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert {flag for flag in flags if flag.startswith("--")} <= described
