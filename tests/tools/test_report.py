"""The HTML report, as the command writes it and as Chromium shows it."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

MODEL = """hir 1
input x : f32[64, 32]
input w : f32[32, 48]
hidden = gelu(matmul(x, w), approximate=false)
odd = neg(hidden)  @ "</script><b id=injected>" "secret.txt":1
output y = softmax(matmul(odd, permute(odd, axes=[1, 0])), axis=1)
"""
LOOP = """hir 1
input x : f32[]
callee grow = loop {
  input t : f32[]
  output goes_on = lt(t, 100)
} {
  input t : f32[]
  update t = mul(t, 2)
}
output y = call(exp(x), callee=grow, sizes=[])
"""
BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
in_a_browser = pytest.mark.skipif(BROWSER is None, reason="Chromium is not installed")


def dump(folder, *arguments):
    command = [Path(os.environ["HAGANE_BIN"]).resolve() / "hagane", "dump", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False, timeout=120)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    (folder / "model.hir").write_text(MODEL)
    (folder / "secret.txt").write_text("not for the report\n")
    assert dump(folder, "model.hir", "--html").returncode == 0
    return folder / "report.html"


def stages_in(page):
    (data,) = re.findall(r'id="data">(.*?)</script>', page.read_text(), re.DOTALL)
    return {stage["name"].split()[0]: stage["text"] for stage in json.loads(data)["stages"]}


def shown(page, view):
    """The page's body once its script has run."""
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", f"--user-data-dir={page.parent}/profile"]
    command = [BROWSER, *flags, "--dump-dom", f"{page.as_uri()}#{view}"]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return dom[dom.index("<header>") : dom.index("</main>")]


def test_the_report_needs_no_other_file_and_holds_only_source_files(report):
    page = report.read_text()
    assert not re.search(r"<(link|img|iframe)|\bsrc=|@import", page)
    assert "<b id=injected>" not in page and "not for the report" not in page
    stages = stages_in(report)
    first = json.loads(stages["program"])["kernels"][0]
    assert [(op["name"], op["operands"]) for op in first["ops"][:2]] == [("matmul", []), ("gelu", [0])]
    assert first["ops"][0]["line"] == MODEL.splitlines()[3]
    times = json.loads(stages["times"])["kernels"]
    assert times[0]["operations"] == 2 * 64 * 32 * 48 and times[0]["seconds"] > 0


def test_only_the_last_value_in_the_memory_of_an_output_has_its_name(tmp_path):
    lines = ["hir 1", "input x : f32[8, 8]", "square = matmul(x, x)", "output y = concat(square, exp(x), axis=0)"]
    (tmp_path / "model.hir").write_text("\n".join([*lines, "output z = sum(square, axes=[0])"]))
    assert dump(tmp_path, "model.hir", "--html").returncode == 0
    values = json.loads(stages_in(tmp_path / "report.html")["program"])["values"].values()
    named = sorted((value["output"], value["type"]) for value in values if "output" in value)
    assert named == [("y", "f32[16, 8]"), ("z", "f32[1, 8]")]


def test_a_model_that_fails_on_random_inputs_still_gets_a_report(tmp_path):
    lines = ["hir 1", "input x : f32[2]", "input i : i64[50]", "output y = gather(x, i, axes=[0], wrap=false)"]
    (tmp_path / "model.hir").write_text("\n".join(lines))
    assert "out of range" in dump(tmp_path, "model.hir", "--html", "page.html").stderr
    assert "times" not in stages_in(tmp_path / "page.html")
    failed = dump(tmp_path, "model.hir", "--html", "absent/page.html")
    assert failed.returncode == 1 and "absent/page.html" in failed.stderr


@in_a_browser
def test_a_browser_draws_the_kernels_and_shows_one(report):
    body = shown(report, "kernel=0&code=assembly")
    assert len(re.findall(r'<g class="kernel ', body)) == len(json.loads(stages_in(report)["program"])["kernels"])
    assert 'data-from="0"' in body and "<b id" not in body
    for wanted in ("Kernel 0: matmul + gelu + </script><b id=injected>", "GFLOP/s", "tiles of", "hidden = gelu", "ret"):
        assert wanted in html.unescape(body)


@in_a_browser
def test_a_browser_shows_what_a_pass_changed_and_not_what_it_renumbered(report):
    removed = re.findall(r'class="removed">- %\d+ = (\w+)', shown(report, "view=passes&pass=1"))
    assert removed == ["gelu", "softmax"]


@in_a_browser
def test_a_browser_shows_the_regions_of_a_loop_as_programs(tmp_path):
    (tmp_path / "model.hir").write_text(LOOP)
    assert dump(tmp_path, "model.hir", "--html").returncode == 0
    outer, body = (shown(tmp_path / "report.html", view) for view in ("kernel=1", "program=2&code=loops"))
    assert "Program 3 (called by 1)" in outer and "Kernel 1: call" in outer
    assert "Kernel 0: mul" in body and "of a call" in body and "# ==== kernel 0" in body
