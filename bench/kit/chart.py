"""The comparison as an SVG bar chart. It paints its own ground, so it reads on any page."""

from html import escape

from . import Json
from .servers import SERVERS
from .standings import Cell, cells

_PANELS = {
    "steps-64": "Runs of ten stored steps a second",
    "send-64": "Echo tasks a second",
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
_MARGIN, _LABELS, _BAR, _PANEL, _LINE, _TOP = 18, 250, 130, 450, 27, 60


def _text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}">{escape(content)}</text>'


def _bar(x: float, y: float, width: float, keeps: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="15" rx="2" class="{keeps}"/>'


def _panel(x: int, title: str, cores: int, column: dict[str, Cell]) -> list[str]:
    left = x + _LABELS
    shapes = [
        _text(x, 28, title, "strong"),
        _text(x, 45, f"64 clients, {cores} cores", "soft"),
        f'<path d="M{left - 0.5} {_TOP - 4}v{len(column) * _LINE - 4}" class="axis"/>',
    ]
    fastest = max(cell.median or 0 for cell in column.values())
    for place, (name, cell) in enumerate(column.items()):
        y, server = _TOP + place * _LINE, SERVERS[name]
        width = max(cell.median / fastest * _BAR, 1.5) if cell.median else 0
        style = "strong" if server.ours else ""
        shapes.append(_text(x, y + 12, server.label, style))
        shapes.append(_bar(left, y, width, server.keeps))
        shapes.append(_text(left + width + 6, y + 12, cell.in_short(), style))
    return shapes


def _column(results: Json, row: str) -> dict[str, Cell]:
    """The engines have no agent in Rust, so ours would flatter that panel."""
    return {
        name: cell
        for name, cell in cells(results, row).items()
        if not SERVERS[name].release and (row, name) != ("steps-64", "taskkeep")
    }


def svg(results: Json) -> str:
    """Bars start at zero, and each panel has a linear scale of its own."""
    columns = {title: of for row, title in _PANELS.items() if (of := _column(results, row))}
    width = len(_PANELS) * _PANEL + _MARGIN
    foot = _TOP + max(map(len, columns.values()), default=0) * _LINE + 10
    shapes = [
        f"<title>taskkeep beside its peers: {'; '.join(columns)}</title>",
        f"<style>{_STYLE}</style>",
        f'<rect x=".5" y=".5" width="{width - 1}" height="{foot + 31}" rx="8" class="ground"/>',
    ]
    for place, (title, column) in enumerate(columns.items()):
        shapes += _panel(_MARGIN + place * _PANEL, title, results["machine"]["cores"], column)
    for x, (keeps, meaning) in zip((_MARGIN, 276, 456), _KEEPS.items(), strict=True):
        shapes += [_bar(x, foot, 15, keeps), _text(x + 22, foot + 12, meaning, "soft")]
    frame = f'width="{width}" height="{foot + 32}" viewBox="0 0 {width} {foot + 32}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {frame}>'
    return "\n".join([opening, *shapes, "</svg>\n"])
