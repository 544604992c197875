import re

from export.exporting import ROOT


def test_the_debugging_guide_runs_and_shows_todays_messages(capsys):
    page = (ROOT / "docs" / "debugging.md").read_text()
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", page)), {})
    printed = capsys.readouterr().out
    assert re.findall(r"(?s)```text\n(.*?)```", page)[-1] in printed
    assert "norm.tile:7:32: AssertError: rsqrt makes nan from -" in printed and "const float variance = " in printed
