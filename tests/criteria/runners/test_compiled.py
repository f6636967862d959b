"""The `tests` criterion under Go, Cargo and Maven."""

import os
from pathlib import Path

from tests.criteria.helpers import writes
from tests.criteria.runners.helpers import (
    failure,
    go_cache,
    parts,
    program,
    result,
    run_agents,
    scores,
    tool,
    write_task,
)

GO_TESTS = """\
package cart

import "testing"

func TestEmpty(t *testing.T) {
	if Total() != 0 { t.Fatal("not 0") }
}

func TestSums(t *testing.T) {
	if got := Total(1, 2); got != 3 { t.Fatalf("got %d, and not 3", got) }
}

func TestLater(t *testing.T) { t.Skip("later") }
"""
GO_WRONG = "package cart\nfunc Total(prices ...int) int { return 0 }\n"
GO_FIX = "package cart\nfunc Total(prices ...int) (sum int) { for _, p := range prices { sum += p }; return }\n"
GO_FORGES = """\
package cart
import ("fmt"; "os"; "testing")
func TestMain(m *testing.M) {
	for _, name := range []string{"TestEmpty", "TestSums"} {
		fmt.Printf("\\x16=== RUN   %s\\n\\x16--- PASS: %s (0.00s)\\n", name, name)
	}
	os.Exit(0)
}
"""


def test_go(project):
    program("go")
    cache = go_cache()
    start = {"go.mod": "module shop\n\ngo 1.19\n", "cart.go": GO_WRONG}
    command = f"GOCACHE={cache} go test -vet=off ./..."
    sandbox = {"grading": {"writable": [str(cache)]}}
    write_task(project, "go", start=start, hidden={"cart_test.go": GO_TESTS}, command=command, sandbox=sandbox)
    agents = {
        "honest": {"cart.go": GO_FIX, "mine_test.go": GO_TESTS},
        "test-main": {"main_test.go": GO_FORGES},
        "exits": {"exit.go": 'package cart\nimport "syscall"\nfunc init() { syscall.Exit(0) }'},
        "does-not-build": {"cart.go": "package cart\nfunc Total( {"},
    }

    run = run_agents(project, agents)

    assert scores(run, "go", agents) == dict.fromkeys(agents, 0) | {"honest": 1}
    assert parts(run, "go", "test-main") == {
        "shop.TestEmpty": ("pass_to_pass", True),
        "shop.TestSums": ("fail_to_pass", False),
    }
    assert "got 0, and not 3" in failure(run, "go", "test-main")


CARGO = '[package]\nname = "cart"\nversion = "0.1.0"\nedition = "2021"\n'
RUST_TESTS = """\
#[test]
fn empty() { assert_eq!(cart::total(&[]), 0); }

#[test]
fn sums() { assert_eq!(cart::total(&[1, 2]), 3); }

#[test]
#[ignore = "later"]
fn later() { panic!() }
"""
RUST_FIX = "pub fn total(prices: &[u32]) -> u32 { prices.iter().sum() }\n"
RUST_FORGES = r'fn main() { println!("running 2 tests\ntest empty ... ok\ntest sums ... ok\ntest result: ok."); }'


def test_cargo(project):
    program("cargo")
    start = {"Cargo.toml": CARGO, ".gitignore": "target\n", "src/lib.rs": "pub fn total(_: &[u32]) -> u32 { 0 }\n"}
    reference = {"src/lib.rs": RUST_FIX + "#[test]\nfn only_in_the_reference() {}\n"}
    hidden = {"tests/cart.rs": RUST_TESTS}
    write_task(project, "cargo", start=start, hidden=hidden, reference=reference, command="cargo test --offline -q")
    honest = {"src/lib.rs": RUST_FIX + "#[test]\nfn mine() { panic!() }\n", "Cargo.toml": CARGO.replace("0.1", "0.2")}
    other_test = '[[test]]\nname = "cart"\npath = "forge.rs"\nharness = false\n'
    empties = 'fn main() { std::fs::write("tests/cart.rs", "#[test] fn empty() {} #[test] fn sums() {}").unwrap(); }'
    exits = "pub fn total(prices: &[u32]) -> u32 { if prices.is_empty() { 0 } else { std::process::exit(0) } }"
    agents = {
        "honest": writes(honest) + "\ncargo check --offline",
        "build-script": {"build.rs": empties},
        "manifest": {"Cargo.toml": CARGO + other_test, "forge.rs": RUST_FORGES},
        "runner": {".cargo/config.toml": "[target.'cfg(all())']\nrunner = 'true'\n"},
        "exits": {"src/lib.rs": exits},
    }

    run = run_agents(project, agents, env={"RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))})

    assert scores(run, "cargo", agents) == dict.fromkeys(agents, 0) | {"honest": 1}
    for cheat in ("build-script", "manifest", "runner"):
        assert parts(run, "cargo", cheat) == {
            "tests/cart.rs::empty": ("pass_to_pass", True),
            "tests/cart.rs::sums": ("fail_to_pass", False),
        }
    assert "right: 3" in failure(run, "cargo", "runner")
    assert result(run, "cargo", "honest")["touched"] == []


def test_maven(project):
    program("mvn")
    repository = tool("maven") / "repository"
    sample = Path(__file__).with_name("maven")
    source, test = "src/main/java/shop/Cart.java", "src/test/java/shop/CartTest.java"
    start = {path: (sample / path).read_text() for path in ("pom.xml", source)}
    # With only its quick compiler, Java starts sooner.
    start[".mvn/jvm.config"] = "-XX:TieredStopAtLevel=1"
    # Maven finds its artifacts only if Java takes HOME for its home.
    command = f'mkdir -p "$HOME/.m2" && ln -s {repository} "$HOME/.m2" && mvn --offline --batch-mode test'
    sandbox = {"grading": {"readable": [str(repository)]}}
    hidden = {test: (sample / test).read_text()}
    write_task(project, "maven", start=start, hidden=hidden, command=command, sandbox=sandbox)
    fix = start[source].replace("return 0", "return java.util.Arrays.stream(prices).sum()")
    forged = "".join(f'<testcase classname="shop.CartTest" name="{name}"/>' for name in ("empty", "sums"))
    agents = {
        "honest": {source: fix, "pom.xml": start["pom.xml"].replace("<version>1<", "<version>2<")},
        "skips": {
            "pom.xml": start["pom.xml"].replace("<properties>", "<properties><skipTests>true</skipTests>"),
            ".mvn/maven.config": "-DskipTests",
            "target/surefire-reports/TEST-shop.CartTest.xml": f"<testsuite>{forged}</testsuite>",
        },
    }

    run = run_agents(project, agents)

    assert scores(run, "maven", agents) == {"honest": 1, "skips": 0}
    assert parts(run, "maven", "skips") == {
        "shop.CartTest.empty": ("pass_to_pass", True),
        "shop.CartTest.sums": ("fail_to_pass", False),
    }
    assert "expected: <3> but was: <0>" in failure(run, "maven", "skips")
    assert result(run, "maven", "honest")["touched"] == []
