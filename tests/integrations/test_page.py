import re
from pathlib import Path


def test_the_examples_run():
    examples = re.findall(r"(?s)```python\n(.*?)```", (Path(__file__).parents[2] / "docs/integrations.md").read_text())
    assert len(examples) > 5
    exec("\n".join(examples), {})
