// Starts `tilewright lsp` for .tile files.

const fs = require("fs");
const path = require("path");
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

// The setting, else the command in a workspace's .venv, else the one on the PATH.
function findCommand() {
  const chosen = vscode.workspace.getConfiguration("tilewright").get("path");
  const script = process.platform === "win32" ? "Scripts/tilewright.exe" : "bin/tilewright";
  const local = (vscode.workspace.workspaceFolders ?? []).map((folder) => path.join(folder.uri.fsPath, ".venv", script));
  return chosen || local.find((file) => fs.existsSync(file)) || "tilewright";
}

async function restart() {
  await deactivate();
  // An untrusted folder could choose the program that is run.
  if (!vscode.workspace.isTrusted) {
    return;
  }
  const command = findCommand();
  const documentSelector = ["file", "untitled"].map((scheme) => ({ scheme, language: "tile" }));
  client = new LanguageClient("tilewright", "Tilewright", { command, args: ["lsp"] }, { documentSelector });
  try {
    await client.start();
  } catch {
    vscode.window.showErrorMessage(
      `Cannot run "${command} lsp". Install "tilewright[lsp]" with pip, and set tilewright.path if it is not on the PATH.`,
    );
  }
}

async function explainAtCursor() {
  const editor = vscode.window.activeTextEditor;
  if (editor && client?.isRunning()) {
    await vscode.commands.executeCommand("tilewright.explain", editor.document.uri.toString(), editor.selection.active.line);
  }
}

async function activate(context) {
  context.subscriptions.push(
    vscode.commands.registerCommand("tilewright.explainAtCursor", explainAtCursor),
    vscode.commands.registerCommand("tilewright.restart", restart),
    vscode.workspace.onDidGrantWorkspaceTrust(restart),
    vscode.workspace.onDidChangeConfiguration((change) => change.affectsConfiguration("tilewright.path") && restart()),
  );
  await restart();
}

async function deactivate() {
  if (client?.isRunning()) {
    await client.stop();
  }
}

module.exports = { activate, deactivate };
