"""The Language Server Protocol, on pygls: a handler for each message."""

from __future__ import annotations

import asyncio
import gc
from typing import Any

from lsprotocol import types as lsp
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer

from tilewright.dsl.diagnostics import ParseError, TileError
from tilewright.dsl.module import load_text
from tilewright.editor.formatter import format_text
from tilewright.editor.server import completion, explaining, hover, recovery, references, symbols
from tilewright.editor.server.session import Session, name_of_uri
from tilewright.editor.server.symbols import Cursor
from tilewright.editor.server.workspace import File

EXPLAIN = "tilewright.explain"

_OFFSETS = "text_document.signature_help.signature_information.parameter_information.label_offset_support"
_SYMBOL_KINDS = {"constant": lsp.SymbolKind.Constant, "layout": lsp.SymbolKind.Struct}


def serve(version: str, explain: explaining.Explain) -> None:
    """Talks to an editor over the standard input and output, until it says to exit."""
    # With whole texts, since pygls would apply a partial change at line ends that editors do not count.
    server = LanguageServer("tilewright", version, text_document_sync_kind=lsp.TextDocumentSyncKind.Full)
    session = Session(server)
    _follow_files(server, session)
    _answer_questions(server, session)
    _make_edits(server, session)
    _explain_on_request(server, session, explain)
    load_text("const READY = 1")  # builds the parser
    gc.freeze()  # or each full collection would walk the protocol's thousands of classes
    server.start_io()


def _at(session: Session, params: Any) -> tuple[File, Cursor]:
    """For any request that has a document and a position."""
    file = session.file(params.text_document.uri)
    return file, session.document(file.name).cursor(params.position)


def _supports(server: LanguageServer, capability: str) -> bool:
    found: object = server.client_capabilities
    for name in capability.split("."):
        found = getattr(found, name, None)
    return bool(found)


def _markdown(text: str) -> lsp.MarkupContent:
    return lsp.MarkupContent(lsp.MarkupKind.Markdown, text)


def _refusal(message: str) -> JsonRpcException:
    return JsonRpcException(message, lsp.LSPErrorCodes.RequestFailed.value)


def _follow_files(server: LanguageServer, session: Session) -> None:
    @server.feature(lsp.INITIALIZED)
    def watch(params: lsp.InitializedParams) -> None:
        if _supports(server, "workspace.did_change_watched_files.dynamic_registration"):
            options = lsp.DidChangeWatchedFilesRegistrationOptions([lsp.FileSystemWatcher("**/*.tile")])
            registration = lsp.Registration("files", lsp.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
            server.client_register_capability(lsp.RegistrationParams([registration]))

    @server.feature(lsp.TEXT_DOCUMENT_DID_OPEN)
    @server.feature(lsp.TEXT_DOCUMENT_DID_CHANGE)
    def edit(params: lsp.DidOpenTextDocumentParams | lsp.DidChangeTextDocumentParams) -> None:
        uri = params.text_document.uri
        session.update(uri, server.workspace.get_text_document(uri).source)

    @server.feature(lsp.TEXT_DOCUMENT_DID_CLOSE)
    def close(params: lsp.DidCloseTextDocumentParams) -> None:
        session.update(params.text_document.uri, None)

    @server.feature(lsp.TEXT_DOCUMENT_DID_SAVE)
    @server.feature(lsp.WORKSPACE_DID_CHANGE_WATCHED_FILES)
    def change_on_disk(params: lsp.DidSaveTextDocumentParams | lsp.DidChangeWatchedFilesParams) -> None:
        session.check_again()


def _answer_questions(server: LanguageServer, session: Session) -> None:
    @server.feature(lsp.TEXT_DOCUMENT_HOVER)
    def describe(params: lsp.HoverParams) -> lsp.Hover | None:
        found = hover.hover(*_at(session, params))
        return lsp.Hover(_markdown(found[0]), session.location(found[1]).range) if found else None

    @server.feature(lsp.TEXT_DOCUMENT_DEFINITION)
    def find_definition(params: lsp.DefinitionParams) -> lsp.Location | None:
        span = symbols.definition_at(*_at(session, params))
        return session.location(span) if span else None

    @server.feature(lsp.TEXT_DOCUMENT_REFERENCES)
    def find_references(params: lsp.ReferenceParams) -> list[lsp.Location]:
        file, cursor = _at(session, params)
        found = []
        for one, tokens in references.references(session.workspace, file, cursor).items():
            document = session.document(one.name)
            found += [lsp.Location(document.uri, document.range(one.span_of(token))) for token in tokens]
        if found and not params.context.include_declaration and (definition := symbols.definition_at(file, cursor)):
            found.remove(session.location(definition))
        return found

    @server.feature(lsp.TEXT_DOCUMENT_DOCUMENT_SYMBOL)
    def outline(params: lsp.DocumentSymbolParams) -> list[lsp.DocumentSymbol]:
        file = session.file(params.text_document.uri)
        place = session.document(file.name).range
        return [
            lsp.DocumentSymbol(
                one.name,
                _SYMBOL_KINDS.get(one.node.kind, lsp.SymbolKind.Function),
                place(one.node.span),
                place(one.span),
            )
            for one in file.module.own_definitions
        ]

    @server.feature(lsp.TEXT_DOCUMENT_COMPLETION, lsp.CompletionOptions(trigger_characters=["."]))
    def complete(params: lsp.CompletionParams) -> lsp.CompletionList:
        items = [
            lsp.CompletionItem(
                one.label,
                kind=lsp.CompletionItemKind[one.kind],
                detail=one.detail or None,
                documentation=_markdown(one.documentation) if one.documentation else None,
                sort_text=f"{rank:05}",
            )
            for rank, one in enumerate(completion.complete(session.workspace, *_at(session, params)))
        ]
        return lsp.CompletionList(is_incomplete=False, items=items)

    @server.feature(lsp.TEXT_DOCUMENT_SIGNATURE_HELP, lsp.SignatureHelpOptions(trigger_characters=["(", ","]))
    def help_with_call(params: lsp.SignatureHelpParams) -> lsp.SignatureHelp | None:
        call = completion.call_at(*_at(session, params))
        if call is None:
            return None
        units = server.workspace.position_codec.client_num_units
        label = f"{call.name}("
        parameters: list[lsp.ParameterInformation] = []
        for text in call.parameters:
            label += ", " if parameters else ""
            # An editor would find the text of `a` in the name of `fma`, so it gets places if it takes them.
            place = units(label), units(label + text)
            parameters.append(lsp.ParameterInformation(place if _supports(server, _OFFSETS) else text))
            label += text
        signature = lsp.SignatureInformation(f"{label}){call.result}", _markdown(call.documentation), parameters)
        return lsp.SignatureHelp([signature], active_signature=0, active_parameter=call.active)


def _make_edits(server: LanguageServer, session: Session) -> None:
    @server.feature(lsp.TEXT_DOCUMENT_PREPARE_RENAME)
    def prepare_rename(params: lsp.PrepareRenameParams) -> lsp.Range:
        file, cursor = _at(session, params)
        try:
            return session.location(file.span_of(references.renamable(file, cursor))).range
        except references.CannotRename as reason:
            raise _refusal(str(reason)) from None

    @server.feature(lsp.TEXT_DOCUMENT_RENAME)
    def rename(params: lsp.RenameParams) -> lsp.WorkspaceEdit:
        session.check_again()  # an edit must fit the files as they are on disk now
        try:
            found = references.rename(session.workspace, *_at(session, params), params.new_name)
        except references.CannotRename as reason:
            raise _refusal(str(reason)) from None
        changes = {}
        for file, tokens in found.items():
            document = session.document(file.name)
            changes[document.uri] = [lsp.TextEdit(document.range(file.span_of(one)), params.new_name) for one in tokens]
        return lsp.WorkspaceEdit(changes)

    @server.feature(lsp.TEXT_DOCUMENT_FORMATTING)
    def reformat(params: lsp.DocumentFormattingParams) -> list[lsp.TextEdit] | None:
        name = name_of_uri(params.text_document.uri)
        document = session.document(name)
        try:
            formatted = format_text(document.text, name, recovery.parse)
        except ParseError:  # which is shown already
            return None
        return [lsp.TextEdit(document.whole, formatted)] if formatted != document.text else []


def _explain_on_request(server: LanguageServer, session: Session, explain: explaining.Explain) -> None:
    @server.feature(lsp.TEXT_DOCUMENT_CODE_ACTION)
    def offer(params: lsp.CodeActionParams) -> list[lsp.Command]:
        uri, line = params.text_document.uri, params.range.start.line
        kernel = explaining.kernel_at(session.file(uri), line + 1)
        if kernel is None or params.context.only:
            return []
        return [lsp.Command(f"Explain how {kernel.name} is compiled", EXPLAIN, arguments=[uri, line])]

    @server.command(EXPLAIN)
    async def run(uri: str, line: int) -> str:
        file = session.load(uri)  # a load of its own, since another thread is to use it
        document, kernel = session.documents.get(file.name), explaining.kernel_at(file, line + 1)
        if kernel is None:
            raise _refusal("put the cursor in a kernel")
        try:
            explaining.check_whole(file, kernel)
            text = await asyncio.to_thread(explain, file.module, kernel.name)
        except TileError as error:
            raise _refusal(str(error)) from None
        if document and session.documents.get(file.name) is document:
            session.notes[file.name] = explaining.notes(file, kernel, text)
            session.check_again()
        return text
