"""Workflows through the executor in `integrations/`. Tasks run on bob, who cannot read the workflow's folder."""

import functools
import http.server
import os
import shutil
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest
from lab import wait_until

pytestmark = [pytest.mark.snakemake, pytest.mark.grid]

SNAKEMAKE = [sys.executable, "-m", "snakemake", "--executor", "potluck", "--scheduler", "greedy"]


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(textwrap.dedent(text))


def snakemake(*words, status=0):
    done = subprocess.run([*SNAKEMAKE, "--jobs", "4", *words], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr


@pytest.fixture(params=["plain", "shared"])
def either(request, lab):
    if request.param == "plain":
        lab.ada.run("unshare")
    return lab


def test_shell_rules_run_on_another_node_and_a_failed_one_leaves_its_log(either):
    shutil.copy(Path(__file__).with_name("Snakefile"), ".")
    write("texts/plain.txt", "one two\n")
    write("texts/odd [1], *.txt", "one two three\n")
    write("count.sh", '#!/bin/sh\necho "$(wc -w < "$1") words on $POTLUCK_NODE" > "$2"; echo counted >&2')
    os.chmod("count.sh", 0o755)

    snakemake()
    assert Path("summary.txt").read_text() == "2 WORDS ON BOB\n3 WORDS ON BOB\n"
    assert Path("places/node").read_text() == "bob 2 2 2\n"
    assert os.readlink("places/link") == "node" and os.listdir("places/empty") == []
    assert Path("logs/b.log").read_text() == "counted\n"
    assert Path("scratch.txt").read_text() == "quoted\ndash\n" and not Path("<TBD>").exists()

    write("texts/plain.txt", "one\n")
    assert "Error in rule broken" in snakemake("--keep-going", "summary.txt", "broken.txt", status=1)
    assert Path("summary.txt").read_text() == "1 WORDS ON BOB\n3 WORDS ON BOB\n"
    assert Path("logs/broken.log").read_text() == "the cause\n" and not Path("broken.txt").exists()


def test_rules_that_need_snakemake_run_on_the_grid_in_a_shared_project(lab):
    source = (
        'import os; open(snakemake.output[0], "w").write(open(snakemake.input[0]).read() + os.environ["POTLUCK_NODE"])'
    )
    write("step.py", source)
    write("../served/copy/wrapper.py", source)
    write("../served/copy/environment.yaml", "dependencies: []")
    write(
        "Snakefile",
        """
        rule piped:
            input: "pipe"
            output: "all"
            shell: "(cat {input}; echo $POTLUCK_NODE) > {output}"
        rule piping:
            input: "wrapped"
            output: pipe("pipe")
            shell: "cat {input} > {output}"
        rule wrapped:
            input: "scripted"
            output: "wrapped"
            benchmark: "times.tsv"
            wrapper: "copy"
        rule scripted:
            input: "ran"
            output: "scripted"
            shadow: "minimal"
            script: "step.py"
        rule ran:
            output: "ran"
            run:
                open(output[0], "w").write(config["word"] + os.environ["POTLUCK_NODE"])
        """,
    )
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory="../served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        snakemake("--wrapper-prefix", f"http://127.0.0.1:{server.server_port}/", "--config", "word=on")
        server.shutdown()
    assert Path("all").read_text() == "onbobbobbobbob\n"
    assert Path("times.tsv").read_text().startswith("s\t")


def test_thousands_of_jobs_need_no_more_threads_than_a_few(lab):
    lab.ada.run("unshare")
    write(
        "Snakefile",
        """
        rule all:
            input: expand("out/{n}", n=range(1500))
        rule one:
            output: "out/{n}"
            resources: mem_mb=lambda wildcards: 1000 + int(wildcards.n)
            shell: "sleep 600; touch {output}"
        """,
    )
    # A shell starts a background command with SIGINT ignored, which Snakemake would inherit.
    with subprocess.Popen(["env", "--default-signal=INT", *SNAKEMAKE, "--jobs", "5000", "--quiet", "all"]) as process:
        wait_until("all to be submitted", lambda: sum(job["tasks"]["total"] for job in lab.ada.json("jobs")) == 1500)
        assert len(os.listdir(f"/proc/{process.pid}/task")) < 100 and len(os.listdir(f"/proc/{process.pid}/fd")) < 100
        process.send_signal(2)
    assert {job["state"] for job in lab.ada.json("jobs")} == {"cancelled"}


@pytest.mark.parametrize("workflow", ["simple", "groups"])
def test_the_workflows_that_snakemake_gives_its_plugins(lab, workflow):
    program = f"""
        import pathlib, snakemake.common.tests as tests
        class Workflows(tests.TestWorkflowsLocalStorageBase):
            def get_executor(self): return "potluck"
            def get_executor_settings(self): return None
        Workflows().run_workflow({workflow!r}, pathlib.Path.cwd())
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert Path(workflow, "test3.out").exists() and lab.ada.json("jobs")
