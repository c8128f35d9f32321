"""The marks, axes and frame that all charts share. Only this module touches Altair.

Fields have fixed names. The user's names appear in titles and values alone, because Vega-Lite
reads dots, brackets and colons in a field's name as syntax.
"""

import textwrap
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

import polars as pl

from polars_regr.report.plots.labels import Axis, shown

if TYPE_CHECKING:
    import altair as alt

Chart: TypeAlias = "alt.LayerChart | alt.FacetChart"

BLUE, ORANGE, GREY = "#3b6ea5", "#d9541e", "#8a8f98"

_ALTAIR_ROW_LIMIT = 5000
_PANEL_SIZES = {1: (640, 150), 2: (340, 220), 3: (240, 170), 4: (190, 140)}  # by columns


def altair() -> ModuleType:
    try:
        import altair
    except ImportError as error:
        raise ModuleNotFoundError(
            "`fit.plot` needs Altair; install the `plot` extra with `pip install altair`",
            name="altair",
        ) from error
    return altair


class Canvas:
    """Layers over one table. Its Enum `panel`, if it has several values, makes the facets."""

    def __init__(self, table: pl.DataFrame, x: Axis, y: Axis, colour: Axis | None = None) -> None:
        self._table, self._axes, self._colour = table, {"x": x, "y": y}, colour
        self._facets = self._levels("panel") if "panel" in table.columns else []
        self._layers: list[Any] = []

    def add(
        self,
        mark: str,
        style: dict[str, Any],
        *,
        part: str | None = None,
        **fields: str | float,
    ) -> None:
        """Draw the rows of a `part`. `fields` gives each channel a field, or a constant.

        A colour axis overrides the style's colour, except for guide lines.
        """
        alt = altair()
        encoding: dict[str, Any] = {c: self._channel(c, field) for c, field in fields.items()}
        tooltip = [
            self._tooltip(field, self._axes[channel[0]], channel)
            for channel, field in fields.items()
            if isinstance(field, str) and channel in ("x", "y", "x2", "y2")
        ]
        if self._colour is not None and style.get("color") != GREY:
            levels = self._levels("colour")
            encoding["color"] = {
                "field": "colour",
                "type": "nominal",
                "scale": {"domain": levels, "scheme": f"tableau{10 if len(levels) <= 10 else 20}"},
                "legend": {"title": self._colour.title, "symbolOpacity": 1, "aria": False},
            }
            tooltip.append(self._tooltip("colour", self._colour, "color"))
        if mark in ("circle", "point", "line"):
            encoding["tooltip"] = tooltip
        layer = alt.Chart(mark={"type": mark, "aria": False, **style}).encode(**encoding)
        self._layers.append(layer.transform_filter(f"datum.part == '{part}'") if part else layer)

    def finish(
        self,
        title: str,
        notes: Sequence[str],
        *,
        free: str = "xy",
        height: int | None = None,
        columns: int | None = None,
    ) -> Chart:
        """The first note is the key. Facets have scales of their own on the axes in `free`."""
        alt, count = altair(), len(self._facets)
        columns = min(count, columns or (2 if count == 4 else 3 if count <= 9 else 4))
        width, usual = (560, 320) if count < 2 else _PANEL_SIZES[columns]
        chart = alt.layer(*self._layers, data=self._data(), width=width, height=height or usual)
        if count > 1:
            header = {"title": None, "labelFontSize": 12, "labelPadding": 4, "labelLimit": width}
            facet = alt.Facet("panel:N", sort=alt.EncodingSortField("order", "min"), header=header)
            chart = chart.facet(facet, columns=columns, spacing=16)
            chart = chart.resolve_scale(**dict.fromkeys(free, "independent"))
        lone = [label for label in self._facets if label and count == 1]
        key, rest = (text[:1].upper() + text[1:] for text in (notes[0], "; ".join(notes[1:])))
        lines = [key, *textwrap.wrap(rest, 100)]
        text = ": ".join([shown(title, 100), *lone])
        heading = {"text": text, "subtitle": lines, "subtitleColor": "#5c626b"}
        finished: Chart = chart.properties(
            title={**heading, "anchor": "start", "fontSize": 14, "offset": 12}
        )
        return finished

    def _data(self) -> pl.DataFrame | dict[str, Any]:
        table = self._table
        if len(self._facets) > 1:
            table = table.with_columns(order=pl.col("panel").to_physical())
        else:
            table = table.drop("panel", strict=False)
        table = table.with_columns(pl.selectors.enum().cast(pl.String))
        table = table.with_columns(pl.selectors.float().fill_nan(None))
        # Altair refuses a longer frame, but not its rows.
        return table if table.height <= _ALTAIR_ROW_LIMIT else {"values": table.to_dicts()}

    def _levels(self, field: str) -> list[str]:
        return self._table.get_column(field).drop_nulls().unique().sort().to_list()

    def _channel(self, channel: str, field: str | float) -> dict[str, Any]:
        if not isinstance(field, str):
            return {"datum": field, "type": "quantitative"}
        if channel in ("x2", "y2"):
            return {"field": field}
        if channel == "xOffset":
            return {"field": field, "type": "quantitative", "scale": {"domain": [0, 1]}}
        if channel == "yOffset":
            return {"field": field, "type": "nominal", "sort": self._levels(field)}
        axis = self._axes[channel]
        guide: dict[str, Any] = {"title": axis.title or None, "titleFontWeight": "normal"}
        guide |= {"gridColor": "#eceef1", "domainColor": "#c4c8ce", "tickColor": "#c4c8ce"}
        scale: dict[str, Any] = {"zero": False, "nice": False, "padding": 8}
        if axis.kind == "label":
            scale = {"domain": (levels := self._levels(field)), "type": "band"}
            room = (25 if len(self._facets) > 1 else 70) // max(len(levels), 1)
            slanted = channel == "x" and any(len(level) > room for level in levels)
            guide |= {"labelOverlap": True, "grid": channel == "y", "ticks": False}
            guide |= {"labelPadding": 6, "labelAngle": -40 * slanted}
        else:
            guide |= {"tickCount": 4 if len(self._facets) > 1 else 7, "labelFlush": False}
        if axis.kind == "time":
            scale["type"] = "utc"
        elif axis.kind == "log":
            scale["type"], guide["format"] = "log", ",~g"
            guide["labelOverlap"] = True
        elif axis.kind == "whole":
            guide |= {"format": "d", "tickMinStep": 1}
        return {"field": field, "type": _type(axis), "scale": scale, "axis": guide}

    def _tooltip(self, field: str, axis: Axis, channel: str) -> dict[str, Any]:
        # Vega-Lite pastes these titles into code without escaping them.
        title = axis.title.replace("\\", "⧵").replace('"', "”") or field
        tip = {"field": field, "type": _type(axis), "title": title + " " * (channel == "y")}
        if axis.kind == "time":
            return {**tip, "format": "%Y-%m-%d %H:%M:%S", "formatType": "utc"}
        return tip if axis.kind in ("label", "whole") else {**tip, "format": ".6~g"}


def _type(axis: Axis) -> str:
    return {"label": "nominal", "time": "temporal"}.get(axis.kind, "quantitative")


def dots(count: int, colour: str = BLUE) -> dict[str, Any]:
    """The style of a scatter of `count` points a panel."""
    size, opacity = (32, 0.75) if count <= 100 else (18, 0.5) if count <= 1000 else (12, 0.35)
    return {"size": size, "opacity": opacity, "color": colour}


def once_a_panel(table: pl.DataFrame) -> pl.DataFrame:
    """The table with one row of each panel as the part "zero", for a line at a constant."""
    return table.with_columns(
        part=pl.when(pl.col("panel").is_first_distinct()).then(pl.lit("zero"))
    )


def guide_line() -> dict[str, Any]:
    return {"color": GREY, "strokeDash": [4, 3], "strokeWidth": 1.2}
