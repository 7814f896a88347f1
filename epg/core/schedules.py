"""Values that change over a run."""


def linear(start: float, end: float, span: float, progress: float) -> float:
    """Go from `start` to `end` over the first `span` of a run, then stay. Both are fractions."""
    if progress >= span:
        return end
    return start + (end - start) * progress / span
