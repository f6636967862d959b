"""The small modules that every layer shares."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from coder_eval.files import replacing
from coder_eval.network import proxy_for
from coder_eval.text import clipped

KILLED_WRITER = """
import os, pathlib, signal, sys
from coder_eval.files import replacing

with replacing(pathlib.Path(sys.argv[1])) as file:
    file.write(b"a long text that is never finished")
    file.flush()
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_two_writers_of_one_file_do_not_mix_their_bytes(tmp_path):
    path = tmp_path / "run.json"
    with replacing(path) as first:
        first.write(b"the first, which ends last")
        first.flush()
        with replacing(path) as second:
            second.write(b"the second")
        assert path.read_bytes() == b"the second"
    assert path.read_bytes() == b"the first, which ends last"
    assert os.listdir(tmp_path) == ["run.json"]


def test_a_reader_sees_only_whole_files_while_many_write(tmp_path):
    path = tmp_path / "run.json"
    texts = [str(digit).encode() * 1000 * digit for digit in range(1, 9)]

    def write_and_read(text):
        with replacing(path) as file:
            file.write(text)
        return path.read_bytes()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, texts * 40)) <= set(texts)
    assert os.listdir(tmp_path) == ["run.json"]


def test_the_next_write_clears_what_a_killed_writer_left(tmp_path):
    path = tmp_path / "run.json"
    killed = subprocess.run([sys.executable, "-c", KILLED_WRITER, path])
    assert (killed.returncode, len(os.listdir(tmp_path)), path.exists()) == (-signal.SIGKILL, 1, False)
    with replacing(path) as file:
        file.write(b"short")
    assert (os.listdir(tmp_path), path.read_bytes()) == (["run.json"], b"short")


def test_clipping_never_makes_a_text_longer():
    for length in range(200):
        assert len(clipped("x" * length, 100)) <= length
    assert "900 characters left out" in clipped("x" * 1000, 100)


def test_a_cut_keeps_no_part_of_a_word():
    for padding in range(30):
        shown = clipped("." * padding + " token-0123456789 " * 50, 100)
        head, _, tail = shown.split("\n")
        assert set(f"{head} {tail}".strip(".").split()) == {"token-0123456789"}


def test_a_long_error_keeps_its_first_line_and_says_what_is_left_out(project):
    noisy = "echo the cause >&2; seq 2000 >&2; exit 1"
    project.task("t", pre_run=[{"command": noisy}])

    message = project.run().trial("t")["error_message"]

    assert "the cause\n1\n" in message
    assert "characters left out" in message
    assert message.rstrip().endswith("2000")


@pytest.mark.parametrize(
    ("url", "no_proxy", "is_exempt"),
    [
        ("http://[::1]:8080/v1", "localhost,::1", True),
        ("http://[::1]:8080/v1", "[::1]", True),
        ("https://llm.corp.example/v1", "*.corp.example", True),
        ("https://llm.corp.example/v1", "localhost, *", True),
        ("https://llm.corp.example:8443/v1", "corp.example:8443", True),
        ("https://llm.corp.example/v1", "corp.example:8443", False),
        ("https://notcorp.example/v1", "*.corp.example,", False),
    ],
)
def test_no_proxy_is_read_as_people_write_it(url, no_proxy, is_exempt):
    env = {"ALL_PROXY": "http://proxy.example:3128", "NO_PROXY": no_proxy}
    assert (proxy_for(url, env) is None) == is_exempt
