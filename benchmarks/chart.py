"""Races as bars, in SVG."""

from html import escape

from benchmarks.report import milliseconds

WIDTH = 760
LABEL_WIDTH = 230
LONGEST_BAR = 440
LINE = 24


def drawn(races):
    marks, y = [], 0
    for race in races:
        y += LINE + 6
        marks.append(f'<text x="12" y="{y}" font-weight="bold">{escape(race.title)}</text>')
        for way, seconds in sorted(race.seconds.items(), key=lambda entry: entry[1]):
            y += LINE
            length = LONGEST_BAR * seconds / max(race.seconds.values())
            colour = "#1f6feb" if way.startswith("hpcql") else "#afb8c1"
            marks += (
                f'<text x="{LABEL_WIDTH - 8}" y="{y}" text-anchor="end">{escape(way)}</text>',
                f'<rect x="{LABEL_WIDTH}" y="{y - 13}" width="{length:.1f}" height="17" fill="{colour}"/>',
                f'<text x="{LABEL_WIDTH + length + 6:.1f}" y="{y}">{milliseconds(seconds)}</text>',
            )
    return "\n".join(
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 16}" viewBox="0 0 {WIDTH} {y + 16}"'
            ' font-family="sans-serif" font-size="13" fill="#1f2328">',
            "<title>Median time to answer. Shorter is better.</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *marks,
            "</svg>\n",
        )
    )
