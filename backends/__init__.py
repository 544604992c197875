"""From IR to results."""
