"""The page's main path in Firefox. Playwright drives only its own build, so this speaks WebDriver BiDi."""

import json
import shutil
import subprocess
from itertools import count

import pytest
from websockets.sync.client import connect

from coder_eval import reports
from tests.project import require
from tests.reports.synthetic import PASS, write_run
from tests.reports.test_page_trials import recorded_trial

FIND = """async (selector) => {
  for (let tries = 0; tries < 600; tries++) {
    const found = document.querySelector(selector);
    if (found?.checkVisibility()) return found;
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
  throw new Error(`nothing shows as ${selector}`);
}"""


class Firefox:
    def __init__(self, socket):
        self._socket = socket
        self._ids = count()
        self.logged = []
        self._send("session.new", capabilities={})
        self._send("session.subscribe", events=["log.entryAdded"])
        self._context = self._send("browsingContext.create", type="tab")["context"]

    def _send(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        while (answer := json.loads(self._socket.recv()))["type"] == "event":
            self.logged.append(answer["params"]["text"])
        assert answer["type"] == "success", answer
        return answer["result"]

    def browse(self, command, **params):
        self._send(f"browsingContext.{command}", context=self._context, **params)

    def read(self, selector, member="textContent"):
        expression = f"({FIND})({json.dumps(selector)}).then((element) => element.{member})"
        answer = self._send(
            "script.evaluate", expression=expression, target={"context": self._context}, awaitPromise=True
        )
        assert answer["type"] == "success", answer["exceptionDetails"]["text"]
        return answer["result"].get("value")

    def click(self, selector):
        self.read(selector, "click()")


@pytest.fixture
def firefox(tmp_path):
    program = shutil.which("firefox-esr")
    require(program, "needs Firefox")
    home = tmp_path / "firefox"
    home.mkdir()
    command = [program, "--headless", "--no-remote", "--profile", home, "--remote-debugging-port", "0"]
    env = {"HOME": str(home), "PATH": "/usr/bin:/bin"}
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(line.split()[-1] for line in process.stderr if "ws://" in line)
            with connect(f"{address}/session", proxy=None) as socket:
                yield Firefox(socket)
        finally:
            process.terminate()


def test_the_way_from_a_verdict_to_its_cause(firefox, tmp_path):
    failed = recorded_trial("claude-code")
    run = write_run(tmp_path / "run", {"old": {"fix": [failed | PASS] * 8}, "new": {"fix": [failed] * 8}})
    page = tmp_path / "report.html"
    page.write_bytes(b"".join(reports.render(reports.load(run), "html")))

    firefox.browse("navigate", url=page.as_uri(), wait="complete")
    assert firefox.read("#intervals .worse .name") == "new"
    firefox.click(".conclusion .worse a")
    firefox.click("#trial-list tbody a")
    assert firefox.read(".call .deleted") == "--- newest first"

    firefox.browse("reload", wait="complete")
    assert firefox.read(".markdown strong") == "ten"
    firefox.browse("traverseHistory", delta=-1)
    assert firefox.read("#trial-list tbody", "rows.length") == 8

    firefox.click("#trial-list tbody a")
    firefox.click("#trial a[href*='trial=new/fix/00&trial=old/']")
    assert "old 00" in firefox.read(".heads")
    assert firefox.logged == []
