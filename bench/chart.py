"""Draw docs/speed.svg from the tables of the two races in docs/benchmarks.md."""

from __future__ import annotations

import re
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
LEFT, TOP, BAR, ROW, PIXELS_PER_UNIT = 130, 76, 10, 26, 120
# The heading of its section, the legend and the colour.
RACES = (
    ("Latency", "all in float32", "#3b7dd8"),
    ("As installed", 'precision="fast", against the peers as installed', "#e8962e"),
)


def ratios(heading: str) -> dict[str, float]:
    section = (DOCS / "benchmarks.md").read_text().split(f"## {heading}\n")[1].split("\n#")[0]
    rows = re.findall(r"^\| (\w+) \|.* ([\d.]+) \|$", section, re.M)
    return {name: float(ratio) for name, ratio in rows}


def text(x: int, y: int, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{words}</text>'


def bar(y: int, length: int, colour: str) -> str:
    return f'<rect x="{LEFT}" y="{y}" width="{length}" height="{BAR}" fill="{colour}"/>'


def draw(races: list[dict[str, float]]) -> str:
    width = round(LEFT + PIXELS_PER_UNIT * max(max(race.values()) for race in races) + 50)
    bottom = TOP + ROW * len(races[0])
    parity = LEFT + PIXELS_PER_UNIT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 8}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(parity, TOP - 14, "the faster of ONNX Runtime and OpenVINO", 'text-anchor="middle"'),
    ]
    for row, name in enumerate(races[0]):
        parts.append(text(LEFT - 8, TOP + ROW * row + 15, name, 'text-anchor="end"'))
    for i, (race, (_, legend, colour)) in enumerate(zip(races, RACES, strict=True)):
        parts += [bar(8 + 18 * i, BAR, colour), text(LEFT + 16, 18 + 18 * i, legend)]
        for row, name in enumerate(races[0]):
            y, length = TOP + ROW * row + (BAR + 1) * i, round(PIXELS_PER_UNIT * race[name])
            label = text(LEFT + length + 5, y + 9, f"{race[name]:.2f}&#215;", 'font-size="10"')
            parts += [bar(y, length, colour), label]
    parts.append(f'<path d="M{parity} {TOP - 8}V{bottom}" stroke="black" stroke-dasharray="4"/>')
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(draw([ratios(heading) for heading, *_ in RACES]))
