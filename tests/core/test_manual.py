"""The code in the README and the docs runs, and so does the demo."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [
    path
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in path.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    scope = {}
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(compile(code, page.name, "exec"), scope)
    assert len(scope) > 1


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_demo(device, capsys, monkeypatch):
    monkeypatch.setattr("baracuda_core.devices", lambda: (device,))
    runpy.run_path(str(ROOT / "examples" / "digits.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert float(re.search(r"accuracy: ([\d.]+)%", printed)[1]) >= 95
    assert "torch: logits differ" in printed
    assert "jax: logits differ" in printed
