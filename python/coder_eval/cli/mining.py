"""`mine`."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from coder_eval.cli.running import Parallel
from coder_eval.errors import BadInput
from coder_eval.text import counted, one_line

if TYPE_CHECKING:
    from coder_eval.mining.ledger import Entry

commands = typer.Typer()
_LONGEST_LINE = 400


@commands.command()
def mine(
    repo: Annotated[str, typer.Argument(help="The folder or the URL of a git repository.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the tasks and their experiment.")],
    limit: Annotated[int, typer.Option(min=1, help="Try this many suitable commits, the newest first.")] = 30,
    since: Annotated[
        str | None, typer.Option(help="Use only the commits after this commit, tag, date or age, such as `6 months`.")
    ] = None,
    prepare: Annotated[list[str] | None, typer.Option(help="A set-up command, in place of those detected.")] = None,
    test: Annotated[str | None, typer.Option(help="The test command, in place of the one detected.")] = None,
    model: Annotated[
        str | None, typer.Option(help="The model that writes the prompts. By default the judges' model.")
    ] = None,
    no_model: Annotated[bool, typer.Option("--no-model", help="Write the prompts without a model.")] = False,
    max_parallel: Parallel = None,
) -> None:
    """Make tasks from a repository's history. Run the command again to continue."""
    from coder_eval.mining import miner
    from coder_eval.mining.setups import Overrides

    if model and no_model:
        raise BadInput("--model and --no-model contradict each other; give one")
    request = miner.MineRequest(
        source=repo,
        output=output,
        limit=limit,
        since=since,
        overrides=Overrides(prepare=tuple(prepare or ()), test=test),
        model=model,
        uses_model=not no_model,
        max_parallel=max_parallel,
    )
    try:
        entries = miner.mine(request, _Progress())
    except KeyboardInterrupt:
        print("Interrupted. The finished tasks are saved, and the same command continues.", file=sys.stderr)
        raise typer.Exit(130) from None
    _summarise(entries, output)
    raise typer.Exit(0 if any(entry.outcome == "kept" for entry in entries) else 1)


def _line(text: str) -> str:
    line = one_line(text)
    if len(line) > _LONGEST_LINE:
        return f"{line[:_LONGEST_LINE]}…"
    return line


class _Progress:
    """What becomes of each commit is a result, and goes to stdout. The steps go to stderr."""

    def started(self, number: int, total: int, commit: str, subject: str) -> None:
        self.note(f"[{number}/{total}] {commit[:8]} {_line(subject)}")

    def step(self, text: str) -> None:
        self.note(f"  {_line(text)}")

    def finished(self, entry: "Entry", *, earlier: bool) -> None:
        what = entry.reason or " ".join([str(entry.task_id), *entry.tags])
        when = " (earlier)" if earlier else ""
        print(f"{entry.outcome:9} {entry.commit[:8]}{when}: {_line(what)}", flush=True)

    def note(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)


def _summarise(entries: list["Entry"], output: Path) -> None:
    from coder_eval.mining.ledger import LEDGER
    from coder_eval.mining.prompts.plain import THIN
    from coder_eval.mining.writing import EXPERIMENT

    if not entries:
        print("No commit changes both code and tests, in Python, JavaScript, TypeScript, Go, Rust, Java or Kotlin.")
        return
    candidates = [entry for entry in entries if entry.outcome != "skipped"]
    kept = [entry for entry in candidates if entry.outcome == "kept"]
    print(f"\n{counted(len(kept), 'task')} from {counted(len(candidates), 'candidate')}.")
    if len(kept) < len(entries):
        print(f"{output / LEDGER} says in full why each other commit gave no task.")
    if any(entry.outcome == "unchecked" for entry in candidates):
        print("The same command tries the unchecked commits again. --prepare and --test replace what was detected.")
    thin = sum(THIN in entry.tags for entry in kept)
    if thin:
        print(f"The prompt says too little in {counted(thin, 'task')}, which got the tag {THIN}.")
        print(f"Add detail to each prompt.md, or run with --exclude-tags {THIN}.")
    if kept:
        print(f"Next: coder-eval run -e {shlex.quote(str(output / EXPERIMENT))}")
