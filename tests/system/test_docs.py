"""Every relative link in the manual leads to a file, and to a heading that it has."""

import re

from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*/*.md"))]


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors_of(page):
    """As GitHub makes them."""
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", prose_of(page), re.M)}


def links_of(page):
    links = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose_of(page)))
    return [link for link in links if not re.match(r"\w+:", link)]


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def test_every_link_resolves():
    links = [(page, link) for page in PAGES for link in links_of(page)]
    assert links and [f"{page.name}: {link}" for page, link in links
                      if not resolves(page, link)] == []


def test_the_readme_leads_to_every_page():
    listed = {ROOT / link.partition("#")[0] for link in links_of(PAGES[0])}
    assert [page.name for page in PAGES[1:] if page not in listed] == []
