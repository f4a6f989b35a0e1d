"""The comparison as an SVG bar chart. It paints its own ground, so it reads on any page."""

from html import escape

from . import Json
from .rows import ROWS
from .servers import SERVERS
from .standings import Cell, cells

_PANELS = {
    "send-64": ("Tasks a second", "64 connections"),
    "send-1": ("Tasks a second", "1 connection"),
    "get": ("GetTask a second", "64 connections"),
    "chunks-10k": ("10,000 chunks", "bars show speed"),
}
_KEEPS = {
    "synced": "synced to disk before the reply",
    "unsynced": "written, not synced",
    "memory": "in memory only",
}
_STYLE = """
svg { --ground: #fff; --edge: #d1d9e0; --ink: #1f2328; --soft: #59636e;
  --synced: #0969da; --unsynced: #c98a1b; --memory: #98a2ad; }
@media (prefers-color-scheme: dark) {
  svg { --ground: #0d1117; --edge: #3d444d; --ink: #f0f6fc; --soft: #9fa8b2;
    --synced: #4493f8; --unsynced: #d29922; --memory: #656c76; }
}
text { font: 13px system-ui, "Segoe UI", Helvetica, Arial, sans-serif; fill: var(--ink); }
.strong { font-weight: 600; }
.soft { fill: var(--soft); font-size: 12px; }
.ground { fill: var(--ground); stroke: var(--edge); }
.axis { stroke: var(--edge); }
.synced { fill: var(--synced); }
.unsynced { fill: var(--unsynced); }
.memory { fill: var(--memory); }
"""
_MARGIN, _LABELS, _PANEL, _BAR, _LINE, _TOP = 18, 276, 156, 88, 27, 60


def _text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}">{escape(content)}</text>'


def _bar(x: float, y: float, width: float, keeps: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="15" rx="2" class="{keeps}"/>'


def _speed(cell: Cell) -> float:
    if not cell.median:
        return 0
    return 1 / cell.median if cell.row.chunks else cell.median


def _panel(x: int, row: str, column: dict[str, Cell]) -> list[str]:
    title, subtitle = _PANELS[row]
    shapes = [
        _text(x, 28, title, "strong"),
        _text(x, 45, subtitle, "soft"),
        f'<path d="M{x - 0.5} {_TOP - 4}v{len(column) * _LINE - 4}" class="axis"/>',
    ]
    fastest = max(map(_speed, column.values())) or 1
    for place, (name, cell) in enumerate(column.items()):
        y = _TOP + place * _LINE
        width = max(_speed(cell) / fastest * _BAR, 1.5) if cell.median else 0
        style = "soft" if not cell.median else "" if SERVERS[name].peers else "strong"
        shapes.append(_bar(x, y, width, SERVERS[name].keeps))
        shapes.append(_text(x + width + 6, y + 12, cell.in_short(), style))
    return shapes


def svg(results: Json) -> str:
    """Bars start at zero, and each panel has a linear scale of its own."""
    measured = next(iter(results["samples"].values()))
    names = [name for name in measured if name != "taskkeep-hybrid"]
    rows = [row for row in _PANELS if cells(results, row) and names]
    width = _LABELS + len(_PANELS) * _PANEL + _MARGIN
    foot = _TOP + len(names) * _LINE + 10
    shapes = [
        f"<title>taskkeep beside other A2A servers: {'; '.join(ROWS[row].label for row in rows)}"
        "</title>",
        f"<style>{_STYLE}</style>",
        f'<rect x=".5" y=".5" width="{width - 1}" height="{foot + 31}" rx="8" class="ground"/>',
        _text(_MARGIN, 28, "Longer is faster", "strong"),
        _text(_MARGIN, 45, f"medians of one run on {results['machine']['cores']} cores", "soft"),
    ]
    for place, name in enumerate(names):
        style = "" if SERVERS[name].peers else "strong"
        shapes.append(_text(_MARGIN, _TOP + place * _LINE + 12, SERVERS[name].label, style))
    for place, row in enumerate(rows):
        column = cells(results, row)
        shapes += _panel(_LABELS + place * _PANEL, row, {name: column[name] for name in names})
    for x, (keeps, meaning) in zip((_MARGIN, _LABELS, _LABELS + 180), _KEEPS.items(), strict=True):
        shapes += [_bar(x, foot, 15, keeps), _text(x + 22, foot + 12, meaning, "soft")]
    frame = f'width="{width}" height="{foot + 32}" viewBox="0 0 {width} {foot + 32}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {frame}>'
    return "\n".join([opening, *shapes, "</svg>\n"])
