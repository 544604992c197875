"""The open files of one editor, and the checking that goes on between its requests."""

from __future__ import annotations

import asyncio
import gc
import os
import time
from pathlib import Path

from lsprotocol import types as lsp
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from tilewright.dsl import syntax
from tilewright.dsl.diagnostics import Span, TileError, TileWarning
from tilewright.editor.server.checking import Checks, Problem, Report
from tilewright.editor.server.documents import Document
from tilewright.editor.server.workspace import File, Workspace

# After so much work on an edit, what has been found is shown, and corrected if later trials find more.
_PATIENCE_SECONDS = 0.06
# Between trials. Reading one message takes several turns of the event loop, and each must not wait for a trial.
_PAUSE_SECONDS = 0.002
# A full collection of garbage can take longer than any answer, so it waits for a rest in the typing.
_REST_SECONDS = 3
_YOUNG_COLLECTIONS = 300  # after which it waits no longer; Python's own number is 10


class Session:
    def __init__(self, server: LanguageServer) -> None:
        self.server = server
        self.workspace = Workspace()
        self.documents: dict[str, Document] = {}  # the open ones, by their files' names
        self.notes: dict[str, dict[Span, str]] = {}  # from `explain`, until the next edit
        self._checks = Checks()
        self._files: dict[str, File] = {}
        self._shown: dict[str, list[lsp.Diagnostic]] = {}
        self._task: asyncio.Task[None] | None = None
        gc.set_threshold(*gc.get_threshold()[:2], _YOUNG_COLLECTIONS)

    def update(self, uri: str, text: str | None) -> None:
        """`text` is None for a file that was closed."""
        name = name_of_uri(uri)
        self.documents.pop(name, None)
        self._shown.pop(name, None)
        self.notes.pop(name, None)
        if text is None:
            self.workspace.unsaved.pop(name, None)
            self.server.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(uri, []))
        else:
            self.workspace.unsaved[name] = text
            self.documents[name] = Document(uri, text, self.server.workspace.position_codec)
        self.check_again()

    def check_again(self) -> None:
        self._files.clear()
        if self._task:
            self._task.cancel()
        self._task = asyncio.create_task(self._check())

    def load(self, uri: str) -> File:
        path = _path_of_uri(uri)
        return self.workspace.load(name_of_uri(uri), path.parent if path else Path.cwd())

    def file(self, uri: str) -> File:
        """As `load`, but kept until something changes."""
        if uri not in self._files:
            self._files[uri] = self.load(uri)
        return self._files[uri]

    def document(self, name: str) -> Document:
        if name in self.documents:
            return self.documents[name]
        try:
            text = syntax.decode(Path(name).read_bytes(), name)
        except (OSError, TileError):  # a place in it is then its start
            text = ""
        return Document(Path(name).absolute().as_uri(), text, self.server.workspace.position_codec)

    def location(self, span: Span) -> lsp.Location:
        document = self.document(span.source.name)
        return lsp.Location(document.uri, document.range(span))

    async def _check(self) -> None:
        """Goes through the open files from the last to be edited, since any of the others may import it."""
        await asyncio.sleep(_PAUSE_SECONDS)  # for edits that are already on their way
        reports = []
        for document in reversed(list(self.documents.values())):
            deadline = time.process_time() + _PATIENCE_SECONDS
            report = Report(self.file(document.uri), self._checks)
            reports.append(report)
            while (time.process_time() < deadline or not report.is_believed) and report.step():
                await asyncio.sleep(_PAUSE_SECONDS)
            self._publish(report)
            await asyncio.sleep(_PAUSE_SECONDS)
        self._checks.forget_all_but(reports)
        for report in reports:
            while report.step():
                self._publish(report)
                await asyncio.sleep(_PAUSE_SECONDS)
        self._checks.forget_all_but(reports)
        await asyncio.sleep(_REST_SECONDS)
        gc.collect()

    def _publish(self, report: Report) -> None:
        name = report.root.name
        document = self.documents[name]
        found = [self._diagnostic(problem, document) for problem in report.problems()]
        for span, note in self.notes.get(name, {}).items():
            found.append(
                lsp.Diagnostic(document.range(span), note, lsp.DiagnosticSeverity.Information, source="explain")
            )
        if found != self._shown.get(name):
            self._shown[name] = found
            version = self.server.workspace.get_text_document(document.uri).version
            self.server.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(document.uri, found, version))

    def _diagnostic(self, problem: Problem, document: Document) -> lsp.Diagnostic:
        found, span = problem.diagnostic, problem.diagnostic.span
        message = found.message
        related = [(label.span, label.text) for label in found.labels if label.text]
        if span and span is not problem.span:
            message = f"{Path(span.source.name).name}:{span.line}:{span.column}: {message}"
            related.insert(0, (span, found.message))
        while span and (span := span.caller):
            related.append((span, "called from here"))
        return lsp.Diagnostic(
            document.range(problem.span),
            "\n".join([message, *(f"note: {note}" for note in found.notes)]),
            lsp.DiagnosticSeverity.Warning if isinstance(found, TileWarning) else lsp.DiagnosticSeverity.Error,
            code=type(found).__name__,
            source="tilewright",
            related_information=[lsp.DiagnosticRelatedInformation(self.location(at), text) for at, text in related],
        )


def _path_of_uri(uri: str) -> Path | None:
    path = to_fs_path(uri) if uri.startswith("file:") else None
    return Path(path) if path else None


def name_of_uri(uri: str) -> str:
    path = _path_of_uri(uri)
    return os.path.realpath(path) if path else uri
