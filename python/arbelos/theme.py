"""Colours for Matplotlib."""

__all__ = ["color_schemes", "set_theme"]

color_schemes = {
    "light": {
        "background": "#F7F7F5", "text": "#24292F", "grid": "#D8DADD", "primary": "#0072B2",
        "secondary": "#D55E00", "tertiary": "#009E73", "highlight": "#CC79A7",
    },
    "dark": {
        "background": "#24292F", "text": "#F7F7F5", "grid": "#484F58", "primary": "#56B4E9",
        "secondary": "#E69F00", "tertiary": "#009E73", "highlight": "#CC79A7",
    },
}  # fmt: skip


def set_theme(theme: str) -> None:
    """Sets Matplotlib's colours to a scheme of `theme.color_schemes`: "light" or "dark"."""
    if theme not in color_schemes:
        raise KeyError(f"there is no theme {theme!r}; use one of {', '.join(color_schemes)}")
    import matplotlib
    from cycler import cycler

    colors = color_schemes[theme]
    matplotlib.rc("figure", figsize=(7, 3), facecolor=colors["background"])
    lines = cycler(color=[colors[name] for name in ("primary", "secondary", "tertiary")])
    matplotlib.rc("axes", facecolor=colors["background"], labelcolor=colors["text"])
    matplotlib.rc("axes", prop_cycle=lines)
    matplotlib.rc("grid", color=colors["grid"])
    for group in "text", "xtick", "ytick":
        matplotlib.rc(group, color=colors["text"])
