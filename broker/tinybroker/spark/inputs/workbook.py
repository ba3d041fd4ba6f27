"""A sheet of an .xlsx workbook as CSV, with its values and not their display."""

import contextlib
import csv
import re
import warnings
import zipfile
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

from tinybroker.spark.inputs.model import InputError, find_column, quoted

_PADDED = re.compile("00+")


def is_workbook(path: Path) -> bool:
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as package:
        return "xl/workbook.xml" in package.namelist()
    return False


def save_as_csv(path: Path, sheet: str | None, target: Path) -> None:
    import openpyxl

    with (
        path.open("rb") as source,
        target.open("w", encoding="utf-8", newline="") as file,
        warnings.catch_warnings(action="ignore"),  # of styles and charts that it cannot keep
    ):
        try:
            book = openpyxl.load_workbook(source, read_only=True, data_only=True)
            writer, width = csv.writer(file, quoting=csv.QUOTE_ALL), 0
            chosen, hollow = _choose(book.worksheets, sheet), False
            for row in chosen.iter_rows():
                hollow = hollow or any(map(_is_hollow, row))
                cells = list(map(_text, row))
                width = max(width, len(cells))
                writer.writerow(cells + [""] * (width - len(cells)))
            if hollow:
                _check_formulas(chosen, openpyxl.load_workbook(source, read_only=True))
        except InputError:
            raise
        except (KeyError, ValueError, TypeError, SyntaxError) as error:
            raise InputError(f"it cannot be read as a workbook: {error}") from None


def _choose(sheets: list[Any], wanted: str | None) -> Any:
    for each in sheets:
        each.reset_dimensions()  # some programs state a wrong size, and rows would be lost
    if wanted is None:
        sheets = [each for each in sheets if any(set(row) - {None} for row in each.values)]
        if not sheets:
            raise InputError("it is empty")
        if len(sheets) == 1:
            return sheets[0]
    titles = [each.title for each in sheets]
    if wanted is None or (index := find_column(titles, wanted)) is None:
        raise InputError(
            f"it has the sheets {', '.join(map(quoted, titles))}; name one with --sheet"
        )
    return sheets[index]


def _is_hollow(cell: Any) -> bool:
    """Whether it is in the file without a value: it has only a style, or only a formula."""
    return cell.value is None and cell.data_type == "n" and hasattr(cell, "row")


def _check_formulas(sheet: Any, with_formulas: Any) -> None:
    """Libraries write a formula without its result, which must not pass for null."""
    written = with_formulas[sheet.title]
    written.reset_dimensions()
    for results, formulas in zip(sheet.iter_rows(), written.iter_rows(), strict=True):
        for result, formula in zip(results, formulas, strict=True):
            if formula.data_type == "f" and _is_hollow(result):
                raise InputError(
                    f"the formula in {formula.coordinate} was saved without its result; "
                    "open the workbook in a spreadsheet, and save it again"
                )


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if (
        isinstance(value, datetime)
        and value.time() == time()
        and "h" not in cell.number_format.lower()
    ):
        value = value.date()
    if isinstance(value, date | time):
        return value.isoformat()
    if type(value) is int and _PADDED.fullmatch(cell.number_format):  # as postal codes are
        return f"{value:0{len(cell.number_format)}}"
    if isinstance(value, str):
        return value.replace("_x000D_", "\r")  # as Excel writes it
    return str(value).lower() if isinstance(value, bool) else str(value)
