"""The manual names the public interface, and its links lead somewhere."""

import re
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


SECTIONS = (ROOT / "docs" / "api.md").read_text().split("\n## ")[1:]


@pytest.mark.parametrize("suffix", ["", ".estimators", ".simulate", ".torch"])
def test_the_public_names_are_those_in_the_manual(suffix):
    if suffix == ".torch":
        pytest.importorskip("torch")
    module = import_module(f"invcausal{suffix}")
    (section,) = [own for own in SECTIONS if own.startswith(f"`invcausal{suffix}`")]
    cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE))
    assert sorted(re.findall(r"`(\w+)`", cells)) == sorted(module.__all__)
    for name in module.__all__:
        public = getattr(module, name)
        assert public.__doc__
        if callable(public):
            assert "See Also" in public.__doc__
            assert "Examples" in public.__doc__


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links(page):
    for name, anchor in re.findall(r"\]\(([\w./]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings
            ]
