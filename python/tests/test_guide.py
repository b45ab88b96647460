"""The scripts of the guide print what it says that they do."""

import re
from pathlib import Path

import pytest
from lab import run_script

GUIDE = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
SCRIPTS = {
    name: (source, printed)
    for name, source, printed in re.findall(
        r"`(\w+\.py)`:\n\n```python\n(.*?)```.*?```text\n(.*?)```", GUIDE, re.DOTALL
    )
}


@pytest.mark.parametrize(("name", "files"), [("sweep.py", 15), ("search.py", 0)])
def test_a_script_of_the_guide(options, folder, name, files):
    source, printed = SCRIPTS[name]
    stdout, stderr = run_script(source)
    assert stdout == printed
    assert ("potluck share" in stderr and stderr.count("\n") == 1) if options else stderr == ""
    assert len(list(folder.glob("waits-*.txt"))) == files
