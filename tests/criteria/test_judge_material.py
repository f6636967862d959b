"""What judges are shown: all of the work, or else no verdict."""

import base64
import io
import json
import re
import zipfile

import anyio
import openpyxl
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coder_eval.criteria.judges.in_parts import notes_on
from coder_eval.criteria.judges.material import Item, size_of
from coder_eval.providers.errors import classify
from coder_eval.providers.models import TooLong
from coder_eval.testing import Call, Error, ModelServer
from tests.criteria.helpers import agent, criterion, results, starter
from tests.project import Project, exists, scripted

FLAW = "TOTAL 41"
CONTEXT_CHARS = 60_000


def zipped(parts):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return data.getvalue()


def picture(kind, size=(8, 8)):
    data = io.BytesIO()
    PIL.Image.new("RGB", size, "red").save(data, kind)
    return data.getvalue()


def workbook():
    book = openpyxl.Workbook()
    book.create_sheet("Later").append([FLAW, "=1+1"])
    data = io.BytesIO()
    book.save(data)
    return data.getvalue()


def pdf():
    stream = f"BT /F 9 Tf <{FLAW.encode().hex()}> Tj ET"
    font = "<< /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >>"
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 99 99] /Contents 4 0 R /Resources {font} >>",
        f"<< /Length {len(stream)} >>\nstream\n{stream}\nendstream",
    ]
    text = "%PDF-1.4\n"
    table = "xref\n0 5\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    return f"{text}{table}trailer\n<< /Size 5 /Root 1 0 R >>\nstartxref\n{len(text)}\n%%EOF\n".encode()


RUNS = '<d xmlns:w="w"><w:p><w:r><w:t>TOTAL</w:t></w:r><w:r><w:t> 41</w:t></w:r></w:p></d>'
IDS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
SLIDES = {
    "ppt/presentation.xml": f'<p xmlns:r="{IDS}"><sldIdLst><sldId r:id="a"/></sldIdLst></p>',
    "ppt/_rels/presentation.xml.rels": '<r><Relationship Id="a" Target="slides/slide7.xml"/></r>',
    "ppt/slides/slide7.xml": RUNS,
}
PLOT = {"text/plain": ["TOTAL", " 41"], "image/png": base64.b64encode(picture("PNG")).decode()}
NOTEBOOK = {"cells": [{"cell_type": "code", "source": ["plot()"], "outputs": [{"data": PLOT}]}]}
FLAWED = {
    "a.xlsx": workbook(),
    "a.docx": zipped({"word/document.xml": RUNS, "word/media/a.png": picture("PNG")}),
    "a.pptx": zipped(SLIDES),
    "a.pdf": pdf(),
    "a.ipynb": json.dumps(NOTEBOOK).encode(),
    "wide.txt": FLAW.encode("utf-16"),
    "stray.py": f"# \0\n{FLAW}\n".encode() * 2 + b"pass\n" * 9,
    "long.txt": b"line\n" * 20_000 + FLAW.encode() + b"\nline" * 20_000,
}
JUNK = {"a.out": b"\0\1\2" * 99, "cut.png": picture("PNG")[:40], "cut.pdf": b"%PDF-1.4\n", "zeros.txt": b"\0" * 99}
DAMAGED = ("cut.png", "cut.pdf", "cut.xlsx")
HUGE = "yes | head -c 5000000 > huge.log"


def model(request):
    """It fails the work if it sees the flaw, and has a small context."""
    if len(request.prompt) > CONTEXT_CHARS:
        return Error(400, "prompt is too long: 214253 tokens > 200000 maximum")
    if request.body["tools"][0]["name"] == "submit_notes":
        return Call("submit_notes", {"notes": FLAW if FLAW in request.prompt else "Nothing."})
    return Call("submit_verdict", {"score": int(FLAW not in request.prompt), "rationale": "As shown."})


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("material"))
    images = {"small.png": picture("PNG"), "large.bmp": picture("BMP", (2500, 10))}
    for name, content in (FLAWED | JUNK | images).items():
        project.write(f"made/{name}", "").write_bytes(content)

    def task(name, script, start=None, **keys):
        judge = criterion("llm_judge", prompt=f"[{name}]", **keys)
        sandbox = {"readable": ["../made"], **starter(start or {})}
        project.task(name, judge, agent=agent(script.replace("MADE", str(project.root / "made"))), sandbox=sandbox)

    junk = "cp " + " ".join(f"MADE/{name}" for name in JUNK) + " ."
    for name in FLAWED:
        task(name, f"cp MADE/{name} .")
    task("last", f"mkdir src; for n in $(seq 300); do echo $n > src/$n; done; echo {FLAW} > src/z", files=["src"])
    task("removed", "echo new > a.py", {"a.py": f"{FLAW}\n", "0.py": ""}, files=["*.py"])
    task("reply", f"seq 20000; echo {FLAW}; seq 20000", include_agent_output=True)
    task("flawed-with-junk", f"{junk}; {HUGE}; echo {FLAW} > out.txt", files=["**", "zeros.txt"])
    task("sound-with-junk", f"{junk}; echo fine > out.txt")
    task("sound-but-unseen", HUGE)
    task("named-binary", junk, files=["a.out"])
    task("named-damaged", f"{junk}; echo PK > cut.xlsx; echo {FLAW} > out.txt", files=list(DAMAGED))
    task("named-empty-folder", "mkdir logs", files=["logs"])
    project.write("tasks/cut.pdf", "%PDF-1.4\n")
    task("authors-damaged", "true", files=["$TASK_DIR/cut.pdf"])
    on_junk = criterion("llm_judge", prompt="[failed-anyway]", files=["a.out"])
    project.task("failed-anyway", on_junk, exists("absent"), agent=agent("head -c 99 /dev/zero > a.out"))
    task("no-diff", f"echo {FLAW} > a; touch b", files=["b"], include_diff=False)
    task("images", "cp MADE/small.png MADE/large.bmp .")
    reads = f"""mark=$(grep -o 'VERDICT-[0-9a-f]*'); ls _evidence/*.png >/dev/null
        echo $mark "{{\\"score\\": $(cat _evidence/*.txt | grep -c '{FLAW}')}}" """
    work = agent(f"cp {project.root}/made/long.txt {project.root}/made/small.png .")
    judge = criterion("agent_judge", prompt="Find it.", agent=scripted(f"set -e; {reads}"))
    project.task("agent-judge", judge, agent=work, sandbox={"readable": ["../made"]})

    with ModelServer(model) as server:
        run = project.run("-j", "4", env=server.env)
    return run, {re.search(r"\[([\w.-]+)\]", request.system)[1]: request for request in server.requests()}


@pytest.mark.parametrize("task", [*FLAWED, "last", "removed", "reply", "flawed-with-junk"])
def test_a_flaw_is_seen_wherever_it_is(judged, task):
    run, last_requests = judged
    assert run.statuses[task] == "FAILURE"
    assert "damaged" not in last_requests[task].prompt


def test_what_cannot_be_shown_is_an_error_only_if_it_was_named_or_may_hide_a_flaw(judged):
    run, _ = judged
    assert run.statuses["sound-with-junk"] == run.statuses["no-diff"] == "SUCCESS"
    assert "a.out" in results(run, "sound-with-junk")[0]["findings"][-1]
    assert "no room to show it huge.log" in run.trial("sound-but-unseen")["error_message"]
    assert "cannot be shown a.out" in run.trial("named-binary")["error_message"]
    assert run.statuses["failed-anyway"] == "FAILURE"


def test_a_damaged_file_is_an_error_only_if_it_is_the_authors(judged):
    run, last_requests = judged
    assert run.statuses["named-damaged"] == "FAILURE"
    assert last_requests["named-damaged"].prompt.count("it cannot be read as") == len(DAMAGED)
    assert "cannot be shown $TASK_DIR/cut.pdf" in run.trial("authors-damaged")["error_message"]


def test_an_empty_folder_hides_no_flaw(judged):
    assert judged[0].statuses["named-empty-folder"] == "SUCCESS"


def test_changes_come_first_and_images_are_images(judged):
    _, last_requests = judged

    def images(task):
        blocks = last_requests[task].body["messages"][0]["content"]
        sources = [block["source"]["data"] for block in blocks if block["type"] == "image"]
        return [PIL.Image.open(io.BytesIO(base64.b64decode(data))).size for data in sources]

    assert re.findall('name="(.*)"', last_requests["removed"].prompt) == ["changes", "file: a.py", "file: 0.py"]
    assert (images("images"), images("a.docx"), images("a.ipynb")) == ([(2000, 8), (8, 8)], [(8, 8)], [(8, 8)])


def test_an_agent_judge_finds_in_files_what_its_message_cannot_hold(judged):
    assert judged[0].statuses["agent-judge"] == "SUCCESS"


@given(st.lists(st.integers(500, 4000), min_size=2, max_size=6), st.integers(2500, 20_000))
def test_parts_hold_every_character_once_and_in_order(lengths, context):
    items = [Item("a", "".join(f"{number}\n" for number in range(length))) for length in lengths]
    read = []

    async def take_notes(part):
        if size_of(part) > context:
            raise TooLong(classify(400, "prompt is too long", {}), "too long", category="judge_api_error")
        read.extend(item.content for item in part)
        return "noted"

    anyio.run(notes_on, items, take_notes)

    assert "".join(read) == "".join(item.content for item in items)
