"""The parser reads what PyYAML reads, which is what existing files were written for."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from coder_eval.compiler.load.reading import parse_document
from tests.project import SHARED, require

TEXT = st.text(st.sampled_from("ab 01.:#-'\"\n\\é{[*&"), max_size=12)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**62), 2**62) | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(TEXT.filter(lambda key: key and "\n" not in key), inner, max_size=3)
    ),
    max_leaves=10,
)


def parse_yaml(text):
    return parse_document("file.yaml", text).data


@given(VALUES, st.booleans(), st.sampled_from([10, 80]))
def test_what_pyyaml_writes_is_read_back(value, flow, width):
    assert parse_yaml(yaml.safe_dump({"key": value}, default_flow_style=flow, width=width)) == {"key": value}


@pytest.mark.parametrize(
    "text",
    [
        "a: [yes, No, ON, off, y, n, ~, null, '', 1_000, 0x1F, 017, 09, -0b11, +5, 1.5, .5, 1e3, 1.0e+3, 1.0e3, 1.2.3]",
        "a: !!str 5\nb: !!int '5'",
        "base: &b {x: 1, y: 2}\nmore: &m {y: 3, z: 4}\nboth: {x: 0, <<: [*m, *b]}",
        "a: >-\n  one\n  two\n\n  three\nb: |+\n  kept\n\nc: |\n  last\n",
        "tags: [\n  a,\n  b\n]\nnext: 1",
        "a:\n  tags: [\n  x,\n  y,\n  ]\n  more: {\n  k: v\n  }",
        'a:\n  b: "one\n  two"\n',
        "a:\n  - b: 'one\ntwo'\n",
        "a: [http://x/y, a:b, -x, --flag]",
        r'a: "\/\e\u00e9\U0001F600"',
    ],
)
def test_yaml_as_people_write_it(text):
    assert parse_yaml(text) == yaml.safe_load(text)


def test_keys_dates_and_times_stay_text():
    assert parse_yaml("yes: 2024-01-02\n1: 12:30\nbig: .inf") == {"yes": "2024-01-02", "1": "12:30", "big": ".inf"}


def test_every_file_of_the_corpus():
    files = list((SHARED / "corpus").rglob("*.yaml"))
    require(files, "the corpus is not here")
    for file in files:
        assert parse_yaml(file.read_text()) == yaml.load(file.read_text(), yaml.CSafeLoader), file
