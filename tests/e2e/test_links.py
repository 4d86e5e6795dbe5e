"""Every relative link in the Markdown files leads to a file, and to a heading in it."""

import re

from harness import REPOSITORY

NOT_OURS = {".git", "target", "node_modules"}


def pages():
    folders = [REPOSITORY]
    for folder in folders:
        yield from (page for page in folder.glob("*.md") if not page.is_symlink())
        folders += [it for it in folder.iterdir() if it.is_dir() and it.name not in NOT_OURS]


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_relative_link_resolves():
    links = [
        (page, link)
        for page in pages()
        for link in re.findall(r"\]\(([^):\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    ]
    assert (REPOSITORY / "README.md", "docs/auditors-guide.md") in links
    assert [(str(page), link) for page, link in links if not leads_somewhere(page, link)] == []
