"""The manual's own commands, for the tests that run them."""

from harness import REPOSITORY


def commands(page, after):
    """The first shell block that follows this text."""
    rest = (REPOSITORY / "docs" / page).read_text().split(after, 1)[1]
    return rest.split("```sh\n", 1)[1].split("```", 1)[0]
