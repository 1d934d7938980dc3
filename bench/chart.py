"""Draw docs/speed.svg from the first table of docs/benchmarks.md."""

from __future__ import annotations

import re
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
LEFT, TOP, ROW, PIXELS_PER_UNIT = 130, 34, 24, 200


def ratios() -> dict[str, float]:
    table = (DOCS / "benchmarks.md").read_text().split("| Ratio |")[1].split("| geometric")[0]
    return {name: float(x) for name, x in re.findall(r"^\| (\w+) .* ([\d.]+) \|$", table, re.M)}


def draw(bars: dict[str, float]) -> str:
    width = round(LEFT + PIXELS_PER_UNIT * max(bars.values()) + 60)
    bottom = TOP + ROW * len(bars)
    parity = LEFT + PIXELS_PER_UNIT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 8}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{parity}" y="18" text-anchor="middle">'
        "the faster of ONNX Runtime and OpenVINO</text>",
    ]
    for row, (name, ratio) in enumerate(bars.items()):
        y, length = TOP + ROW * row, round(PIXELS_PER_UNIT * ratio)
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{name}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length}" height="17" fill="#3b7dd8"/>',
            f'<text x="{LEFT + length + 6}" y="{y + 13}">{ratio:.2f}&#215;</text>',
        ]
    parts.append(f'<path d="M{parity} {TOP - 10}V{bottom}" stroke="black" stroke-dasharray="4"/>')
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(draw(ratios()))
