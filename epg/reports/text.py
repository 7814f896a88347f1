"""Makes any text of a user's fit to be shown, whatever the medium then has to escape."""

from collections.abc import Callable


def legible(text: str, can_show: Callable[[str], bool] = str.isprintable) -> str:
    """On one line. A character that the medium lacks, or might obey, is spelt out, as U+5B9E."""

    def shown(character: str) -> str:
        if character.isspace():
            return " "
        is_shown = character.isprintable() and can_show(character)
        return character if is_shown else f"U+{ord(character):04X}"

    return "".join(map(shown, text))


def shortened(text: str, most: int) -> str:
    """It keeps both its ends."""
    half = (most - 3) // 2
    return text if len(text) <= most else f"{text[:half]}...{text[-half:]}"
