"""Keep what came from a file from acting on the terminal."""

import re

# Control characters but for tab and new line, and those that reorder the text around them.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    r"""Spell out each character that a terminal would obey, as `\x1b` or the like."""
    return _ACTIVE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
