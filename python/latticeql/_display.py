"""The first rows of a result, as text and as HTML."""

SHOWN_ROWS = 20
_CELL_WIDTH = 100


def _printable(cell: str) -> str:
    cut = cell if len(cell) <= _CELL_WIDTH else cell[: _CELL_WIDTH - 1] + "…"
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in cut)


def _footer(rows: list[list[str]]) -> str:
    if len(rows) > SHOWN_ROWS:
        return f"The first {SHOWN_ROWS} rows"
    return "1 row" if len(rows) == 1 else f"{len(rows)} rows"


def text(names: list[str], rows: list[list[str]]) -> str:
    """Draws a table. `rows` has one more than is shown, if the result goes on."""
    cells = [[_printable(cell) for cell in row] for row in [names, *rows[:SHOWN_ROWS]]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    rule = "+" + "+".join("-" * (width + 2) for width in widths) + "+"
    head, *body = ("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)
    return "\n".join([rule, head, rule, *body, rule, _footer(rows)])


def html(names: list[str], rows: list[list[str]]) -> str:
    from html import escape

    def line(tag: str, cells: list[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(_printable(cell))}</{tag}>' for cell in cells)}</tr>"

    body = "".join(line("td", row) for row in rows[:SHOWN_ROWS])
    table = f"<table><thead>{line('th', names)}</thead><tbody>{body}</tbody></table>"
    return f"{table}<p>{_footer(rows)}</p>"
