"""The manual names the public interface, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

import invcausal

ROOT = Path(__file__).parent.parent


def test_the_public_names_are_those_in_the_manual():
    sections = (ROOT / "docs" / "api.md").read_text().split("\n## ")[1:]
    modules = invcausal, invcausal.estimators, invcausal.simulate
    for module, section in zip(modules, sections, strict=True):
        cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE))
        assert sorted(re.findall(r"`(\w+)`", cells)) == sorted(module.__all__)
        assert all(getattr(module, name).__doc__ for name in module.__all__)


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
