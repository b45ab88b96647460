"""A real Jupyter kernel."""

import sys
import textwrap
from pathlib import Path

import pytest
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager


class Notebook:
    def __init__(self, manager):
        self.manager, self.client = manager, manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(timeout=60)

    def run(self, cell, interrupt_at=None):
        """Returns all that the cell shows."""
        shown = []

        def show(message):
            content = message["content"]
            shown.extend([content.get("text", ""), content.get("data", {}).get("text/plain", "")])
            shown.extend(content.get("traceback", []))
            if interrupt_at and interrupt_at in content.get("text", ""):
                self.manager.interrupt_kernel()

        self.client.execute_interactive(textwrap.dedent(cell), output_hook=show, timeout=90)
        return "".join(shown)


@pytest.fixture
def notebook(options, folder):
    manager = KernelManager(transport="ipc", ip=str(folder.parent / "kernel"))
    manager._kernel_spec = KernelSpec(argv=[sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"])
    manager.start_kernel(cwd=folder)
    notebook = Notebook(manager)
    assert notebook.run(f"%colors nocolor\nimport potluck\npool = potluck.Executor(1, **{options})") == ""
    yield notebook
    notebook.client.stop_channels()
    manager.shutdown_kernel()


def test_cells_define_and_redefine_functions_and_classes(notebook):
    for factor in (2, 3):
        notebook.run(f"""
            import dataclasses
            @dataclasses.dataclass
            class Scaled:
                value: int
            def scale(n):
                print("scaling", n)
                return Scaled(n * {factor})
        """)
        assert notebook.run(f"pool.submit(scale, 5).result() == Scaled({5 * factor})") == "scaling 5\nTrue"
    notebook.run("def broken(n):\n    return n / (n - n)")
    shown = notebook.run("pool.submit(broken, 1).result()")
    assert "ZeroDivisionError" in shown and "return n / (n - n)" in shown and "the call ran on" in shown


@pytest.mark.parametrize("reload", ["import importlib; importlib.reload(model);", ""])
def test_an_edited_module_is_not_stale(notebook, reload):
    Path("model.py").write_text("def answer():\n    return 1\n")
    notebook.run("import model" if reload else "%load_ext autoreload\n%autoreload 2\nimport model")
    assert notebook.run("pool.submit(model.answer).result()") == "1"
    Path("model.py").write_text("def answer():\n    return 1000\n")
    assert notebook.run(f"{reload}pool.submit(model.answer).result()") == "1000"


def test_interrupting_a_cell_cancels_the_calls_and_keeps_the_executor(notebook):
    cell = """
        import time
        calls = [pool.submit(lambda: print("started") or time.sleep(600)) for _ in range(3)]
        calls[0].result()
    """
    assert "KeyboardInterrupt" in notebook.run(cell, interrupt_at="started")
    assert (
        notebook.run("[call.cancelled() for call in calls], pool.submit(abs, -4).result()") == "([True, True, True], 4)"
    )
