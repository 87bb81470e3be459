"""Rows of figures as text, JSON or CSV."""

import csv
import io
import json
from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

Row = dict[str, Any]


def _inert(value: Any) -> Any:
    """Keeps a spreadsheet from running a folder's name as a formula."""
    return f"'{value}" if isinstance(value, str) and value[:1] in "=+-@\t\r" else value


def _style(column: str) -> str:
    sign = "+" if "difference" in column else ""
    places = 4 if "ssim" in column else 2 if "psnr" in column or "weight" in column else 3
    return "g" if column in ("sigma", "told") else f"{sign}.{places}f"


def render(rows: Sequence[Row], style: str, legend: str = "") -> str:
    """`style` is "json", "csv" or "text", which is a Markdown table without its empty columns."""
    if style == "json":
        return json.dumps(rows, indent=1)
    if style == "csv":
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerows([rows[0], *([_inert(value) for value in row.values()] for row in rows)])
        return text.getvalue().rstrip("\n")
    columns = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    cells = [[row[name] for name in columns] for row in rows]
    headers = [name.replace("_", " ") for name in columns]
    table = tabulate(cells, headers, "github", list(map(_style, columns)))
    return f"{table}\n\n{legend}".strip()
