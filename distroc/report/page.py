"""The parts of a report, and the HTML that they make."""

import warnings
from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from io import BytesIO

from matplotlib import style as matplotlib_style
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from distroc.display import Block, as_html, template
from distroc.parallel.cluster import own_version
from distroc.plot.style import SIZE

# Text stays text, for the reader's fonts to draw. The salt makes the same figure the same bytes.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "distroc"}
_SVG_DPI = 72
_ROOMY = 7  # inches; a wider figure gets a row to itself


@dataclass(frozen=True)
class Picture:
    uri: str
    caption: str
    inches: float

    @classmethod
    def of(
        cls,
        draw: Callable[..., object],
        caption: str,
        size: tuple[float, float] = SIZE,
        projection: str | None = None,
    ) -> "Picture":
        """Call `draw(ax=…)`, and keep the figure as SVG. The user's matplotlib style is ignored."""
        file = BytesIO()
        with matplotlib_style.context(["default", _SVG]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            figure = Figure(figsize=size, dpi=_SVG_DPI)
            FigureCanvasSVG(figure)  # which measures the texts
            draw(ax=figure.add_subplot(projection=projection))
            # A figure that has its own layout engine is drawn twice when it is saved.
            ConstrainedLayoutEngine().execute(figure)
            figure.savefig(file, format="svg", dpi=150, metadata={"Date": None})
        return cls(
            f"data:image/svg+xml;base64,{b64encode(file.getvalue()).decode()}", caption, size[0]
        )

    @property
    def is_wide(self) -> bool:
        return self.inches > _ROOMY


@dataclass(frozen=True)
class Section:
    heading: str
    blocks: Sequence[Block] = ()
    pictures: Sequence[Picture] = ()


@dataclass(frozen=True)
class Check:
    """A constraint in a sentence, and how it stands."""

    status: str
    text: str


@dataclass(frozen=True)
class Topic:
    """A paragraph of the opening, beside its heading."""

    heading: str
    text: str
    checks: Sequence[Check] = ()


@dataclass(frozen=True)
class Page:
    title: str
    headline: str  # the answer
    lead: Sequence[Block]
    caveat: str  # how far the figures can be trusted
    sections: Sequence[Section]
    topics: Sequence[Topic] = ()  # in plain words, before the lead

    def html(self, warned: Sequence[str]) -> str:
        return template("page.html").render(
            page=self, warned=warned, as_html=as_html, version=own_version()
        )
