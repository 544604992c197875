"""A small editor, which talks to `tilewright lsp` through pipes."""

import json
import queue
import re
import subprocess
import sys
import threading

PATIENCE_SECONDS = 60


class Refused(Exception):
    pass


class Editor:
    """A place is given as a piece of the file's text, with `§` at the cursor."""

    def __init__(self, capabilities=None):
        command = [sys.executable, "-m", "tilewright", "lsp"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.messages, self.count = queue.Queue(), 0
        self.texts, self.versions, self.published = {}, {}, {}
        threading.Thread(target=self._listen, daemon=True).start()
        started = self.ask("initialize", processId=None, rootUri=None, capabilities=capabilities or {})
        self.encoding = started["capabilities"]["positionEncoding"]
        self.tell("initialized")

    def _listen(self):
        with self.process.stdout as pipe:
            while headers := b"".join(iter(lambda: pipe.readline().rstrip(), b"")):
                self.messages.put(json.loads(pipe.read(int(re.search(rb"Length: (\d+)", headers)[1]))))

    def _send(self, **message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def _receive(self):
        message = self.messages.get(timeout=PATIENCE_SECONDS)
        assert message.get("method") != "window/showMessage", message
        if message.get("method") == "textDocument/publishDiagnostics":
            self.published[message["params"]["uri"]] = message["params"]
        return message

    def tell(self, method, **params):
        self._send(method=method, params=params or None)

    def ask(self, method, **params):
        self.count += 1
        self._send(id=self.count, method=method, params=params or None)
        while (message := self._receive()).get("id") != self.count:
            pass
        if "error" in message:
            raise Refused(message["error"]["message"])
        return message["result"]

    def write(self, uri, text):
        """Opens a file with this text, or changes it."""
        self.versions[uri] = version = self.versions.get(uri, 0) + 1
        document = {"uri": uri, "version": version}
        if uri in self.texts:
            self.tell("textDocument/didChange", textDocument=document, contentChanges=[{"text": text}])
        else:
            self.tell("textDocument/didOpen", textDocument={**document, "languageId": "tile", "text": text})
        self.texts[uri] = text
        return uri

    def close(self, uri):
        del self.texts[uri]
        self.tell("textDocument/didClose", textDocument={"uri": uri})

    def diagnostics(self, uri, until=lambda found: True):
        """Those of the latest version, once they pass a test."""
        while True:
            latest = self.published.get(uri, {})
            if latest.get("version") == self.versions[uri] and until(latest["diagnostics"]):
                return latest["diagnostics"]
            self._receive()

    def units(self, text):
        return len(text.encode(f"{self.encoding}-le".replace("8-le", "8"))) * 8 // int(self.encoding[4:])

    def position(self, uri, marked):
        text, piece = self.texts[uri], marked.replace("§", "")
        assert text.count(piece) == 1, marked
        lines = re.split(r"\r\n|\r|\n", text[: text.index(piece) + marked.index("§")])
        return {"line": len(lines) - 1, "character": self.units(lines[-1])}

    def at(self, method, uri, marked, **more):
        position = self.position(uri, marked)
        return self.ask(f"textDocument/{method}", textDocument={"uri": uri}, position=position, **more)

    def edited(self, text, edits):
        lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n|\Z)", text)

        def offset(position):
            line = lines[position["line"]]
            [column] = [at for at in range(len(line) + 1) if self.units(line[:at]) == position["character"]]
            return len("".join(lines[: position["line"]])) + column

        for edit in sorted(edits, key=lambda edit: -offset(edit["range"]["start"])):
            text = text[: offset(edit["range"]["start"])] + edit["newText"] + text[offset(edit["range"]["end"]) :]
        return text

    def quit(self):
        try:
            self.ask("shutdown")
            self.tell("exit")
            assert self.process.wait(PATIENCE_SECONDS) == 0
        finally:
            self.process.kill()
            self.process.stdin.close()
