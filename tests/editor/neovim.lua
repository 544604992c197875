-- Edits f.tile as a user would, and saves what it saw as JSON.

local seen = {}

local function wait_for(test)
  assert(vim.wait(60000, test, 20), "timed out")
end

local function move_to(pattern)
  vim.fn.cursor(1, 1)
  assert(vim.fn.search(pattern) > 0, pattern)
end

local function encoding()
  return (vim.lsp.get_clients or vim.lsp.get_active_clients)()[1].offset_encoding
end

local function ask(method, params)
  params = vim.tbl_extend("force", vim.lsp.util.make_position_params(0, encoding()), params or {})
  return select(2, next(vim.lsp.buf_request_sync(0, "textDocument/" .. method, params, 60000))).result
end

local function edit()
  vim.cmd("edit f.tile")
  local buffer = vim.api.nvim_get_current_buf()
  wait_for(function() return #vim.diagnostic.get(buffer) > 0 end)
  local found = vim.diagnostic.get(buffer)[1]
  seen.message = found.message
  seen.marked = vim.fn.getline(found.lnum + 1):sub(found.col + 1, found.end_col)

  move_to("rows")
  vim.cmd("normal! ciwrow")
  wait_for(function() return #vim.diagnostic.get(buffer) == 0 end)
  seen.hover = ask("hover").contents.value
  seen.signature = ask("signatureHelp").signatures[1].label
  seen.completions = vim.tbl_map(function(item) return item.label end, ask("completion").items)

  move_to("+ \\zstwice")
  vim.lsp.buf.rename("double")
  wait_for(function() return vim.fn.search("double", "nw") > 0 end)
  vim.lsp.util.apply_text_edits(ask("formatting", { options = { tabSize = 4, insertSpaces = true } }), buffer, encoding())
  vim.cmd("silent wall")

  move_to("+ \\zsdouble")
  vim.lsp.buf.definition()
  wait_for(function() return vim.api.nvim_get_current_buf() ~= buffer end)
  seen.definition = { vim.fn.expand("%:t"), vim.fn.expand("<cword>") }
end

local succeeded, failure = xpcall(edit, debug.traceback)
seen.failure = not succeeded and failure or nil
vim.fn.writefile({ vim.json.encode(seen) }, "seen.json")
vim.cmd("qall!")
