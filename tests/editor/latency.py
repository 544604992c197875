"""Times the language server's answers on the library's largest file, or on the files that are named."""

import re
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

from editor.client import Editor

from tilewright.dsl.module import LIBRARY

# The server is given no rest, so its later trials are still running when each request arrives.
_QUESTIONS = ("hover", "definition", "completion", "signatureHelp")
_LINES = 12  # that are typed again, spread over the file


def measure(editor, path):
    text, uri, seconds = path.read_text(encoding="utf-8"), path.resolve().as_uri(), defaultdict(list)

    def timed(name, action, *arguments, **named):
        start = time.perf_counter()
        action(*arguments, **named)
        seconds[name].append(time.perf_counter() - start)

    def edit(new_text):
        editor.diagnostics(editor.write(uri, new_text))

    timed("errors on opening", edit, text)
    document, lines = {"textDocument": {"uri": uri}}, text.split("\n")
    calls = [(row, call) for row, line in enumerate(lines) if (call := re.match(r" +\w.* = .*?\(([a-z]\w*)", line))]
    for row, call in calls[:: max(len(calls) // _LINES, 1)]:
        line, position = lines[row], {"line": row, "character": call.end()}
        for typed in (line[: call.end()], line[: call.end()] + "z" + line[call.end() :], f"{line}  # {row}"):
            timed("errors after an edit", edit, "\n".join([*lines[:row], typed, *lines[row + 1 :]]))
            for question in _QUESTIONS:
                timed(question, editor.ask, f"textDocument/{question}", **document, position=position)
        context = {"includeDeclaration": True}
        timed("references", editor.ask, "textDocument/references", **document, position=position, context=context)
        timed(
            "formatting",
            editor.ask,
            "textDocument/formatting",
            **document,
            options={"tabSize": 4, "insertSpaces": True},
        )
    editor.close(uri)
    return seconds


def main():
    largest = max(LIBRARY.glob("*.tile"), key=lambda path: path.stat().st_size)
    editor = Editor()
    for path in list(map(Path, sys.argv[1:])) or [largest]:
        print(f"{path.name:24} median   worst (ms)")
        for name, seconds in measure(editor, path).items():
            print(f"{name:24}{1000 * statistics.median(seconds):7.0f}{1000 * max(seconds):8.0f}")
    editor.quit()


if __name__ == "__main__":
    main()
