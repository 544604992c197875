"""Makes MkDocs read the pages as GitHub does."""

import re


def on_page_content(html: str, **_: object) -> str:
    """GitHub needs a pipe in a table's code to be escaped, and Python-Markdown would show the backslash."""
    return re.sub(r"<td>.*?</td>", lambda cell: cell[0].replace(r"\|", "|"), html)
