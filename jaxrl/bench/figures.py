"""Numbers and times as text."""


def three_figures(x: float) -> str:
    """Such as `0.25` or `1,230,000`."""
    rounded = float(f"{x:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def duration(seconds: float) -> str:
    """Such as `1.25 ms`."""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{three_figures(scale * seconds)} {unit}"
