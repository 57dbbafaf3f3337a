"""The code in the manual and in the docstrings, the manual's links, and the generated API page."""

import doctest
import inspect
import re
import runpy
from pathlib import Path

import pytest
from helpers import ROOT
from mindspore import Tensor, nn, ops

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
GENERATOR = runpy.run_path(ROOT / "docs/generate_api.py")
PUBLIC_OBJECTS = {
    GENERATOR["get_title"](module, name): value
    for module in GENERATOR["MODULES"]
    for name, value in GENERATOR["get_public_objects"](module).items()
}
LOSS_NAMES = [name for name, value in PUBLIC_OBJECTS.items() if hasattr(value, "construct") or "functional." in name]


def extract_code(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))


@pytest.mark.parametrize("page", list(filter(extract_code, PAGES)), ids=lambda page: page.name)
def test_code_in_the_manual_runs(page):
    Path("page.py").write_text(extract_code(page), encoding="utf-8")
    runpy.run_path("page.py")


@pytest.mark.parametrize("name", sorted(set(PUBLIC_OBJECTS) - {"BroadcastWarning"}))
def test_docstring_example_runs(name):
    value = PUBLIC_OBJECTS[name]
    scope = {**PUBLIC_OBJECTS, "Tensor": Tensor, "nn": nn, "ops": ops, **vars(inspect.getmodule(value))}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(value), scope, name, None, None)
    failed_count, attempted_count = doctest.DocTestRunner().run(example)
    assert attempted_count
    assert not failed_count


@pytest.mark.parametrize("name", LOSS_NAMES)
def test_docstring_describes_every_parameter(name):
    value = PUBLIC_OBJECTS[name]
    docstring = inspect.getdoc(value)
    functions = (value.__init__, value.construct) if inspect.isclass(value) else (value,)
    parameters = {parameter for function in functions for parameter in inspect.signature(function).parameters}
    sections = "".join(re.findall(r"^(?:Args|Inputs):\n(.*?\n)\n", docstring, re.MULTILINE | re.DOTALL))
    documented = ", ".join(re.findall(r"^    (\w[\w, ]*):", sections, re.MULTILINE)).split(", ")
    assert set(documented) == parameters - {"self"}
    assert {"Returns:", "Raises:", "Example:"} <= set(docstring.splitlines())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\(([^)#]*)(?:#([^)]+))?\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


def test_api_page_is_current():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert page == GENERATOR["generate_page"](), "Run `python docs/generate_api.py`."
