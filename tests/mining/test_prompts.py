"""A prompt names what the tests need, and quotes no line of the fix."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coder_eval.mining.prompts.fix_text import FixText
from coder_eval.mining.prompts.interface import requirements
from coder_eval.mining.prompts.plain import THIN, plain_prompt
from coder_eval.mining.prompts.writer import IssueWriter, NotWritten
from coder_eval.records import Part
from coder_eval.testing import ModelServer
from tests.mining.repositories import change_of

SECRET = "return sum(prices) - _rounded_off(prices, rate)"
CODE = f"""\
def _rounded_off(prices, rate):
    if rate > 1:
        raise ValueError(f"the rate {{rate}} is over the whole price")
    return round(sum(prices) * rate)

def discounted(prices, rate):
    {SECRET}
"""
TEST = """\
def test_discount():
    assert cart.discounted([10], 0.5) == 5
    assert "over the whole price" in error_of(cart.discounted, [10], 2)
"""
MESSAGE = f"""\
Add discounts (#12)

A cart can now be priced with a discount, which is rounded to whole cents. Fixes #7.

    {SECRET}

Signed-off-by: test <test@example.com>
"""
ISSUE = "Carts need discounts\n\nTake a share off the total, rounded to whole cents."
INTERFACES = {
    "go": (
        {"cart.go": "func (c *Cart) Add(price int, n int) error {\n}\ntype Options struct {\n\tStrict bool\n}"},
        {"cart_test.go": "err := c.Add(1, 2)\no := Options{Strict: true}"},
        ["`Add` of `Cart`", "It takes `price int`, `n int`, and returns `error`", "`Options`", "`Strict`"],
    ),
    "rust": (
        {"src/lib.rs": "impl Cart {\n    pub fn add(&mut self, n: u8) -> bool {\n    }\n}\nenum Kind {\n    Gift,\n}"},
        {"tests/cart.rs": "assert!(cart.add(1));\nlet kind = Kind::Gift;"},
        ["`add` of `Cart`", "returns `bool`", "`Gift`"],
    ),
    "rust-tests-in-src": (
        {"src/lib.rs": "pub fn fee() {}\n#[cfg(test)]\nmod tests;"},
        {"src/tests.rs": "super::fee();"},
        ["A module of tests named `tests`, declared in `src/lib.rs`"],
    ),
    "typescript": (
        {"src/tax.ts": "export function tax(\n  net: number,\n): number {\n  return opts.roundUp ? 1 : 0\n}"},
        {"test/a.test.ts": "import { tax } from '../src/tax'\ntax(1, { roundUp: true })"},
        ["A new file, `src/tax.ts`", "`tax`, in `src/tax.ts`. It takes `net: number`", "`roundUp`"],
    ),
    "callback": (
        {"a.ts": "export function pick(all: Map<K, V>, keep: (key: K, value: V) => boolean): V {\n}"},
        {"a.test.ts": "pick(all, isOdd)"},
        ["It takes `all: Map<K, V>`, `keep: (key: K, value: V) => boolean`, and returns `V`"],
    ),
    "java": (
        {"src/main/java/Cart.java": "public class Cart {\n  public static int count(int[] all) {\n  }\n}"},
        {"src/test/java/CartTest.java": "assertEquals(0, Cart.count(none));"},
        ["`count` of `Cart`", "It takes `int[] all`"],
    ),
}


@pytest.fixture(scope="module")
def fix(tmp_path_factory):
    after = {"cart.py": CODE, "test_cart.py": TEST}
    return FixText(change_of(tmp_path_factory.mktemp("fix"), {"cart.py": ""}, after, MESSAGE))


@pytest.mark.parametrize(("code", "tests", "wanted"), INTERFACES.values(), ids=INTERFACES)
def test_each_new_interface_is_named_and_none_is_quoted(tmp_path, code, tests, wanted):
    fix = FixText(change_of(tmp_path, {"README.md": ""}, code | tests))

    text = "\n".join(requirements(fix))

    assert [each for each in wanted if each not in text] == []
    assert fix.quoted_in(text) == []


def test_the_plain_prompt_has_the_message_the_failure_and_the_interface(fix):
    output = "rate = 0.5\n    def test_discount(rate):\n>       cart.discounted([10], rate)\nE       AttributeError\n"

    prompt = plain_prompt(fix, [Part(name="test_discount", passed=False, details=output)], requirements(fix))

    for wanted in (
        "rounded to whole cents",
        "AttributeError",
        "rate = 0.5",
        "`discounted`, in `cart.py`",
        "`over the whole price`",
    ):
        assert wanted in prompt.text
    for unwanted in ("_rounded_off", "#12", "#7", "Signed-off", "def "):
        assert unwanted not in prompt.text
    assert THIN not in prompt.tags
    assert THIN in plain_prompt(fix, [], []).tags


def test_failures_that_say_the_same_keep_their_names_and_a_build_shows_its_errors(fix):
    build = "warning: unused\n" + "".join(f" = help: {n}\n" for n in range(9)) + "error[E0599]: no method `add`\n"
    failing = [Part(name=name, passed=False, details=build) for name in ("half of 10 is 5", "all of 10 is 0")]

    text = plain_prompt(fix, failing, []).text

    assert "all of 10 is 0" in text
    assert text.count("no method `add`") == 1


def test_a_librarys_type_is_no_new_interface(tmp_path):
    after = {"src/lib.rs": "unsafe impl Send for Cart {}", "tests/a.rs": "fn is_send<T: Send>() {}"}

    assert requirements(FixText(change_of(tmp_path, {"src/lib.rs": ""}, after))) == []


@given(st.lists(st.sampled_from([" ", "", "\n", "\t", "  "]), min_size=4, max_size=4))
def test_a_line_of_the_fix_is_found_however_it_is_spaced(fix, gaps):
    quote = "".join(word + gap for word, gap in zip(SECRET.split(), [*gaps, ""], strict=True))

    assert fix.without_quotes(f"Keep this.\n\nUse `{quote}`.") == "Keep this."


def test_a_model_writes_the_issue_again_until_it_gives_nothing_away(fix):
    with ModelServer([f"{ISSUE} Just `{SECRET}`.", f"{ISSUE} Add a helper, _rounded_off.", ISSUE]) as server:
        prompt = IssueWriter.find(None, server.env).write(fix, [], requirements(fix))

    assert prompt.text.startswith(f"{ISSUE}\n")
    assert "`discounted`, in `cart.py`" in prompt.text
    assert prompt.tags == ("prompt:model",)
    assert "it quotes the fix" in server.requests()[-1].prompt
    assert "it names what only the fix has (_rounded_off)" in server.requests()[-1].prompt


def test_an_issue_that_always_leaks_is_refused(fix):
    with ModelServer(lambda _: f"{ISSUE} {SECRET}") as server, pytest.raises(NotWritten, match="quotes the fix"):
        IssueWriter.find(None, server.env).write(fix, [], [])
