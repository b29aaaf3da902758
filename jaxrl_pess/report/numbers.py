"""Numbers as people read them, shared by the terminal and the pages. A dash stands for None."""


def number(value: float | None) -> str:
    if value is None:
        return "–"
    if 1e4 <= abs(value) + 0.5 < 1e12 or value == 0:
        return f"{value + 0:,.0f}".replace("-0", "0")
    return (f"{value:#.4g}" if abs(value) >= 1 else f"{value:#.3g}").rstrip(".")


def count(value: int | None) -> str:
    return "–" if value is None else f"{value:,}"


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"
