"""The manual stays short enough to be read whole."""

from harness import REPOSITORY

MOST_WORDS = 43_000


def test_the_manual_is_no_longer_than_its_limit():
    pages = [REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md")]
    words = sum(len(page.read_text().split()) for page in pages)
    assert len(pages) > 1
    assert words <= MOST_WORDS, "cut as much as you add"
