"""From text to checked IR. Knows no backend and no op."""
