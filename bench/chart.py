"""Draw docs/speed.svg from the section on latency in docs/benchmarks.md."""

from __future__ import annotations

import re
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
LEFT, TOP, ROW, PIXELS_PER_UNIT = 130, 34, 22, 120


def ratios() -> dict[str, float]:
    section = (DOCS / "benchmarks.md").read_text().split("## Latency")[1].split("\n#")[0]
    rows = re.findall(r"^\| (\w+) \|.* ([\d.]+) \|$", section, re.M)
    return {name: float(ratio) for name, ratio in rows}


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
