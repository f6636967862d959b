from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from _typeshed import StrPath

Rates = Sequence[tuple[int, float, float, float, float, float, float]]
"""A model's tiers, lowest first: the prompt size above which each applies, then dollars per million tokens of
input, output, cache reads, cache writes and one-hour cache writes, then dollars per thousand web searches."""

DIALECTS: list[str]

Matches = list[tuple[int, int, int]]
"""For each match in order: its needle's number, how many of its bytes the match before covers, and how often it
comes in a row. Needles count from 1, and 0 is a mask that was in the text already."""

Originals = Sequence[tuple[bytes, bool, int]]
"""For each match in order: its bytes, whether it shares the mask of the match before, and how often it comes."""

def redact(data: bytes, secrets: Sequence[str]) -> bytes: ...
def secret_forms(secret: str) -> list[bytes]:
    """The spellings of a secret that are masked. A value that is too short to be a credential has none."""

class Masker:
    """Masks needles, and tells what it masked."""

    def __init__(self, needles: Sequence[bytes]) -> None: ...
    def mask(self, data: bytes) -> tuple[bytes, Matches] | None:
        """None if the data holds no needle."""
    def mask_tree(self, root: StrPath, since_ns: int) -> list[tuple[str, Matches]]:
        """Masks the files and link targets that changed since `since_ns`. Each is named by a digest of its path."""

def unmask(data: bytes, originals: Originals) -> bytes:
    """Raises `OSError` unless the masks and the originals pair up."""

def unmask_tree(root: StrPath, originals: dict[str, Originals]) -> None: ...
def cost(rates: Rates, uncached_input: int, output: int, cache_creation: int, cache_read: int) -> float:
    """Of one request, in dollars."""

class Ledger:
    """Accounts for one process of an agent. It does no I/O to the agent."""

    def __init__(
        self,
        dialect: str,
        *,
        model: str | None = None,
        rates: Callable[[str, bool], Rates | None] | None = None,
        secrets: Sequence[str] = (),
        mcp_servers: Sequence[str] = (),
        raw_path: str | None = None,
        spill_dir: str | None = None,
        watch: bool = False,
        max_turns: int | None = None,
        max_tool_calls: int | None = None,
        max_input_tokens: int | None = None,
        max_output_tokens: int | None = None,
        max_total_tokens: int | None = None,
        count_cached_input: bool = False,
        count_cache_creation: bool = False,
        max_usd: float | None = None,
        ignore_reported_costs: bool = False,
    ) -> None:
        """Limits are what remains for this process. `rates` is `Prices.rates`, whose answers are remembered.

        The stream is written to `raw_path` without the secrets. All that the ledger gives out has the real text, in
        which no secret is ever cut in two.
        """
    def feed(self, chunk: bytes, now_ms: float | None = None) -> list[bytes]:
        """Returns the control lines that the chunk completes. `now_ms` counts from the process's start."""
    def add_secrets(self, secrets: Sequence[str]) -> None:
        """These are kept out of `raw_path` too, from the next `feed` on."""
    def feed_file(self, path: str) -> None:
        """Feeds a whole recorded stream, and finishes."""
    def finish(self, now_ms: float | None = None) -> None: ...
    @property
    def stop_reason(self) -> str | None:
        """`max_turns`, `max_tool_calls`, `token_budget`, `cost_budget` or `question`: the agent must be stopped."""
    @property
    def ended(self) -> bool:
        """The stream has said that the prompt is done with, well or badly, and nothing has started since."""
    @property
    def has_background_work(self) -> bool:
        """A command runs in the background, and its end would start the agent again."""
    @property
    def cost_usd(self) -> float: ...
    @property
    def call_count(self) -> int: ...
    @property
    def message_count(self) -> int: ...
    def open_calls(self) -> list[int]: ...
    def take_updates(self) -> list[int]:
        """With `watch`: the calls that started or ended since this was last asked. Valid until the next `feed`."""
    def summary(self) -> bytes:
        """JSON: the fields of `records.Iteration` that a stream can tell, and `complete`, `events`, `session_id`,
        `error` and `retrying` ({message, status} or null), `lost_subagents` (a list of such), `final_text`,
        `plugins_loaded`, `servers_loaded`, `call_count` and `message_count`."""
    def call(self, index: int) -> bytes:
        """A `records.ToolCall` as JSON."""
    def message(self, index: int) -> bytes: ...
    def write_calls(self, fd: int) -> None:
        """All of them, as a JSON array with one on each line."""
    def write_messages(self, fd: int) -> None: ...
    def calls_holding(self, needles: Sequence[str]) -> list[int]:
        """The indexes of the calls that may hold one of the needles, however the stream escaped it."""
    def messages_holding(self, needles: Sequence[str]) -> list[int]: ...
    def read_request(self, body: bytes, model: str) -> None:
        """Shows the dialect a request with tools, before `admit`. It may tell what the stream leaves out."""
    def admit(self) -> str | None:
        """Asked before a model request is sent. Gives the stop reason that forbids it."""
    def meter(self, content_type: str, model: str | None, *, has_tools: bool, replayed: bool) -> Meter:
        """Starts to account for one response of a model's API."""

class Meter:
    def feed(self, chunk: bytes) -> None: ...
    def finish(self) -> str | None:
        """Gives the error that the provider put inside the response, if it did."""

class IgnoreRules:
    """Patterns in git's syntax. The author's beat the generated ones and the folder's own ignore files."""

    def __init__(
        self, generated: Sequence[str], authored: Sequence[str], *, mount: StrPath = "", reads_folder: bool = True
    ) -> None:
        """`mount` is where the folder goes in the workspace. Without `reads_folder`, only the patterns apply."""
    def skips(self, root: StrPath, path: StrPath, is_dir: bool) -> bool:
        """Whether the entry itself is left out, whatever the folders around it are. No ignore file is read."""
    @staticmethod
    def pattern_error(pattern: str) -> str | None: ...

class TreeFilter:
    """Which entries of a folder count."""

    def __init__(
        self,
        *,
        ignore: Sequence[str] = (),
        rules: IgnoreRules | None = None,
        tracked: Sequence[str] = (),
        include: Sequence[str] = (),
        only: Sequence[str] = (),
        without: Sequence[str] = (),
        links: bool = True,
        exact: bool = False,
    ) -> None:
        """`ignore` has names, `*suffix` and `prefix*`; `rules` leave out more;
        `tracked` has relative paths, and `include` has globs, that rescue ignored paths;
        `only`, unless empty, has the relative paths to keep; `without` has relative paths to leave out;
        unless `links` is set, symbolic links are left out;
        with `exact`, named pipes count too, and a copy keeps modes and hard links."""
    def keeps(self, relative_path: StrPath, root: StrPath = "") -> bool:
        """With `rules`, it needs the absolute `root` of the path."""
    def is_rescuable(self, relative_path: StrPath, root: StrPath) -> bool:
        """Whether the path is left out, though not by the author's patterns."""
    def tracked_but_ignored(self, root: StrPath) -> list[str]:
        """The rescuable files that git tracks."""
    def links(self, root: StrPath) -> list[str]:
        """The relative paths of the symbolic links that it keeps."""

def digest_tree(path: StrPath, filter: TreeFilter) -> str:
    """Of names, contents, link targets and the executable bit. `path` may be a file."""

def copy_tree(
    source: StrPath, target: StrPath, filter: TreeFilter, at: StrPath = "", spare_folders: bool = False
) -> None:
    """Lays `source`, a folder or a file, over `target/at`. It replaces any link in the way, from `target` down.
    A folder where a file should go is replaced too, or with `spare_folders` is an error."""

def write_file(target: StrPath, at: StrPath, content: bytes, executable: bool = False) -> None:
    """Writes `target/at`, with the same care."""

def remove_tree(path: StrPath) -> None:
    """Read-only and very deep folders too. It follows no link, and a missing path is no error."""

def mentioning(root: StrPath, text: bytes, largest: int) -> list[Path]:
    """The links whose target, and the files under `largest` bytes whose content, holds `text`."""

def scrub_tree(path: StrPath, secrets: Sequence[str], since_ns: int) -> None:
    """Redacts contents and link targets for good, and makes them readable. It spares what is older than `since_ns`."""

def prune_tree(path: StrPath) -> None:
    """Removes the folders that lie too deep to be copied."""

_ChangeKind = Literal["added", "modified", "deleted"]

class TreeStamps:
    """A folder as it was at one moment. The clock must have ticked since then before anything is written in it."""

    def __init__(self, root: StrPath) -> None: ...
    def touched(self) -> tuple[list[str], list[str]]:
        """The topmost paths that were added, removed, replaced or written to; and the folders that are still the same
        ones, though their entries or attributes changed."""

class TreeBaseline:
    def __init__(
        self,
        root: StrPath,
        rules: IgnoreRules,
        origins: Sequence[tuple[str, str]],
        templates: Sequence[str] = (),
        given: Sequence[str] = (),
        part: tuple[StrPath, Sequence[str]] | None = None,
    ) -> None:
        """`origins` are the folders that were copied into `root`, each with where it went. They must not change.
        The files of those among them that are `templates`, and the relative paths in `given`, count as tracked.
        `part` is a folder with the starting state, and the only relative paths at which `root` can differ from it."""
    def compare(self) -> tuple[list[tuple[str, _ChangeKind]], list[tuple[str, _ChangeKind, str]], str]:
        """The changes that count; the ignored ones, each with the name that is ignored; and a diff in git's format."""

class TreeCheckpoint:
    """A folder as it was at one moment. `in_use` has the devices and inodes of files that must not be touched."""

    def __init__(self, root: StrPath, origins: Sequence[tuple[str, str]], copied_ns: int, store: StrPath) -> None:
        """Files that differ from their origins are copied into the empty folder `store`. A file that last changed
        before `copied_ns` is compared with its origin by size and time, and any other file by its bytes."""
    def roll_back(self, in_use: set[tuple[int, int]]) -> None: ...
    def keep_later_changes(self) -> None: ...
    def finish(self, in_use: set[tuple[int, int]], originals: StrPath) -> list[str]:
        """Undoes what happened before `keep_later_changes`. Returns the topmost paths that were added after it."""

def copy_all(files: Sequence[tuple[StrPath, StrPath]], folders: Sequence[tuple[StrPath, StrPath]]) -> None:
    """Copies each file, and lays each folder over its target as `overlay_tree` does, without the GIL throughout."""

def overlay_tree(source: StrPath, target: StrPath, without: Sequence[str] = ()) -> None:
    """Lays an exact copy of what `source` holds, unreadable entries too, over `target`. It follows no link in either.
    `without` has relative paths to leave out."""

def serve_supervisors(kill_seconds: float) -> None:
    """Forks a supervisor for each socket that arrives on stdin. The calling process must have one thread.
    A process that is still there `kill_seconds` after it was killed is reported as a survivor."""

def descendants(pid: int) -> list[int]:
    """Nearest and oldest first."""

def end_threads() -> None:
    """Tells the threads that work on large trees to end. They start again when they are needed."""

def enter_namespace() -> None:
    """On Linux, gives this process mounts of its own and the right to add to them. It must have one thread."""

def parse_yaml(text: str, *, as_written: bool = False) -> Any:
    """One document as plain values. Raises `ValueError(message, line, column)`.
    With `as_written`, numbers and booleans stay text."""

class YamlOutline:
    """Where each part of a document is."""

    def __init__(self, text: str) -> None: ...
    def find(self, path: Sequence[str | int], on_key: bool) -> tuple[tuple[int, int], tuple[int, int]]:
        """The start and end of a scalar's own text, or else of the nearest key, as lines and columns from 1."""

def beta_quantile(probability: float, a: float, b: float) -> float: ...
def t_quantile(probability: float, freedom: float) -> float: ...
def t_cdf(value: float, freedom: float) -> float: ...
def hypergeometric_cdf(seen: int, population: int, successes: int, draws: int) -> float: ...
