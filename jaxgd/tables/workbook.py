"""A sheet becomes tab-separated text, so that titles, headers and stray words are treated as in any file."""

import csv
import io
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from jaxgd.errors import InputError, unknown
from jaxgd.tables.table import Key, check_bytes, check_size, listed


def sheet_text(path: Path, sheet: Key | None, decimal: str) -> tuple[str, list[str]]:
    """The text, and a note if there were other sheets to choose from."""
    try:
        with path.open("rb") as file:
            check_bytes(sum(member.file_size for member in ZipFile(file).infolist()))
            file.seek(0)
            book = CalamineWorkbook.from_filelike(file)
        pages = [page for page in book.sheets_metadata if page.typ == SheetTypeEnum.WorkSheet]
        titles = [page.name for page in pages]
        shown = [page.name for page in pages if page.visible == SheetVisibleEnum.Visible]
        positions = {str(position): title for position, title in enumerate(shown, 1)}
        title = str(sheet) if sheet in titles else positions.get("1" if sheet is None else str(sheet))
        if title is None:
            raise unknown("sheet", sheet, titles)
        cells = book.get_sheet_by_name(title, load_merged_cells=False)
    except (CalamineError, BadZipFile) as error:
        raise InputError(f"cannot read it as a workbook ({error}); save it as CSV or xlsx") from None
    check_size(f"sheet {title!r}", cells.total_height + 1, cells.total_width + 1)
    others = [name for name in shown if name != title]
    if others and not cells.width:
        raise InputError(f"sheet {title!r} is empty; set sheet to one of {listed(others)}")

    def written(cell: object) -> object:
        if not isinstance(cell, float):
            return cell.value if isinstance(cell, CellError) else cell
        # The exponent keeps a number such as 1.234 from being taken for thousands.
        return int(cell) if cell.is_integer() else f"{cell:.16e}".replace(".", decimal)

    rows, text = cells.to_python(skip_empty_area=False, preserve_errors=True), io.StringIO()
    csv.writer(text, delimiter="\t").writerows(map(written, row) for row in rows)
    note = f"Read sheet {title!r}; set sheet for {listed(others)}."
    return text.getvalue(), [note] if others and sheet is None else []
