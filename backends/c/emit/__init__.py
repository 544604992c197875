"""From scheduled statements to C text."""
