"""The results as an SVG of four bar charts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from html import escape

from .model import MANY, Outcome, Results, figure
from .report import conditions
from .targets import BATON, BATON_BENCH

_MARGIN, _PANEL, _LABEL, _BAR, _ROW, _HEAD = 20, 440, 178, 190, 24, 44

# It paints its own background, because a page's theme need not be the one that an image is told of.
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-weight: 600; font-size: 14px }
.note { font-size: 12px; fill: #59636e }
.page { fill: #ffffff }
.baton { fill: #0969da }
.peer { fill: #818b98 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc }
  .note { fill: #9198a1 }
  .page { fill: #0d1117 }
  .baton { fill: #4493f8 }
  .peer { fill: #656c76 }
}
"""


@dataclass(frozen=True)
class _Panel:
    title: str
    better: str
    value: Callable[[Outcome], float]


_PANELS = (
    _Panel(f"Round trips a second, {MANY} senders", "Higher", lambda of: of.many.per_second),
    _Panel("p50 in ms, 1 sender", "Lower", lambda of: of.one.p50_ms),
    _Panel(f"Server CPU per round trip in ms, {MANY} senders", "Lower", lambda of: of.many.cpu_ms),
    _Panel(f"Peak server memory in MiB, {MANY} senders", "Lower", lambda of: of.many.peak_mib),
)


def svg(results: Results) -> str:
    step = _HEAD + _ROW * len(results.outcomes) + _MARGIN
    width, height = 2 * (_MARGIN + _PANEL), 2 * (_MARGIN + step) + 12
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img">',
        "<title>Round trips through Baton and its peers</title>",
        f"<style>{_STYLE}</style>",
        f'<rect class="page" width="{width}" height="{height}" rx="6"/>',
    ]
    for index, panel in enumerate(_PANELS):
        x, y = _MARGIN + index % 2 * _PANEL, _MARGIN + index // 2 * step
        lines += [f'<g transform="translate({x} {y})">', *_draw(panel, results), "</g>"]
    footnote = f"Python clients unless noted. {conditions(results)}"
    return "\n".join([*lines, _text(_MARGIN, height - _MARGIN, footnote, "note"), "</svg>\n"])


def _draw(panel: _Panel, results: Results) -> Iterator[str]:
    yield _text(0, 14, panel.title, "title")
    yield _text(0, 32, f"{panel.better} is better", "note")
    largest = max(map(panel.value, results.outcomes.values())) or 1
    for row, (key, outcome) in enumerate(results.outcomes.items()):
        value, y = panel.value(outcome), _HEAD + row * _ROW
        length = max(1, _BAR * value / largest)
        kind = "baton" if key in (BATON, BATON_BENCH) else "peer"
        yield _text(0, y + 13, outcome.label, "label")
        yield f'<rect class="{kind}" x="{_LABEL}" y="{y}" width="{length:.1f}" height="17"/>'
        yield _text(_LABEL + length + 6, y + 13, figure(value), "value")


def _text(x: float, y: float, words: str, kind: str) -> str:
    return f'<text class="{kind}" x="{x:.0f}" y="{y:.0f}">{escape(words)}</text>'
