"""For editors and notebooks: the language server, the formatter, highlighting and the cell magic."""
