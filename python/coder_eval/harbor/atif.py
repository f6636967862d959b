"""Trajectories in Harbor's Agent Trajectory Interchange Format, out and in."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any

import attrs
import orjson

from coder_eval.errors import BadInput
from coder_eval.files import replacing
from coder_eval.records import Iteration, Message, ToolCall, TrialResult, Usage

Json = dict[str, Any]
Threads = dict[str | None, list[ToolCall | Message]]
"""Messages and calls, under the id of the call that spawned their agent. The main thread is under None."""


def write_trajectory(result: TrialResult, path: Path) -> None:
    agent = _without_empty(
        name=result.agent_type,
        version=result.harness_version or "unknown",
        model_name=result.model_used,
    )
    steps: list[Json] = []
    subagents: list[Json] = []
    for index, turn in enumerate(result.iterations):
        # Tool ids are unique only within a turn, so those of later turns get a prefix.
        id_prefix = f"{index}:" if index else ""
        writer = _TurnWriter(agent=agent, threads=_split_threads(turn), id_prefix=id_prefix)
        replies = writer.steps(parent=None, subagents=subagents)
        if turn.agent_output and not any(reply["message"] for reply in replies):
            replies.append({"source": "agent", "message": turn.agent_output})
        steps.append(_without_empty(source="user", message=turn.user_input, timestamp=turn.timestamp or None))
        steps += replies

    trajectory = _trajectory(agent, steps, subagents)
    trajectory["session_id"] = f"{result.task_id}/{result.variant_id}"
    trajectory["final_metrics"] = _metrics(result.total_token_usage)
    with replacing(path) as file:
        file.write(orjson.dumps(trajectory, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))


def _without_empty(**fields: Any) -> Json:
    return {key: value for key, value in fields.items() if value not in (None, [])}


def _trajectory(agent: Json, steps: list[Json], subagents: list[Json]) -> Json:
    if not steps:
        # The format demands at least one step.
        steps = [{"source": "system", "message": "No agent ran."}]
    numbered = [{"step_id": number, **step} for number, step in enumerate(steps, 1)]
    return _without_empty(
        schema_version="ATIF-v1.8",
        agent=agent,
        steps=numbered,
        subagent_trajectories=subagents,
    )


def _metrics(usage: Usage | None) -> Json:
    if not usage:
        return {}
    return _without_empty(
        total_prompt_tokens=usage.input_tokens,
        total_completion_tokens=usage.output_tokens,
        total_cached_tokens=usage.cache_read_input_tokens,
        total_cost_usd=usage.total_cost_usd,
        extra={"cache_creation_tokens": usage.cache_creation_input_tokens},
    )


def _split_threads(turn: Iteration) -> Threads:
    """Each thread's messages and calls, in the order in which they came."""
    calls = list(turn.commands)
    # The sort is stable and messages are listed first, so each message goes before the call that followed it.
    positioned: list[tuple[int, ToolCall | Message]] = []
    for message in turn.messages:
        positioned.append((message.calls_before, message))
    positioned += enumerate(calls)
    positioned.sort(key=itemgetter(0))

    known_ids = {call.tool_id for call in calls}
    threads: Threads = defaultdict(list)
    for _, item in positioned:
        parent = item.parent_tool_id if item.parent_tool_id in known_ids else None
        threads[parent].append(item)
    return threads


@attrs.define(kw_only=True)
class _TurnWriter:
    """Makes ATIF steps of one turn's threads."""

    agent: Json
    threads: Threads
    id_prefix: str

    def steps(self, parent: str | None, subagents: list[Json]) -> list[Json]:
        """A step for each of the model's replies in one thread. Adds the sub-agents that it spawns to `subagents`."""
        thread = self.threads.pop(parent, [])
        steps = []
        for _, reply in groupby(thread, key=attrgetter("assistant_turn_index")):
            steps.append(self._step(reply, subagents))
        return steps

    def _step(self, reply: Iterable[ToolCall | Message], subagents: list[Json]) -> Json:
        texts: dict[str, list[str]] = {"text": [], "thinking": []}
        calls = []
        results = []
        for item in reply:
            if isinstance(item, Message):
                texts[item.kind].append(item.text)
            else:
                calls.append(self._call(item))
                results.append(self._result(item, subagents))
        return _without_empty(
            source="agent",
            message="\n\n".join(texts["text"]),
            reasoning_content="\n\n".join(texts["thinking"]) or None,
            tool_calls=calls,
            observation={"results": results} if results else None,
        )

    def _id_of(self, call: ToolCall) -> str:
        return self.id_prefix + (call.tool_id or f"call-{call.sequence_number}")

    def _call(self, call: ToolCall) -> Json:
        return {
            "tool_call_id": self._id_of(call),
            "function_name": call.tool_name,
            "arguments": dict(call.parameters),
            "extra": {"result_status": call.result_status},
        }

    def _result(self, call: ToolCall, subagents: list[Json]) -> Json:
        call_id = self._id_of(call)
        result = _without_empty(
            source_call_id=call_id,
            content=call.result_summary,
            extra=_without_empty(duration_ms=call.duration_ms),
        )
        if call.tool_id in self.threads:
            nested: list[Json] = []
            steps = self.steps(parent=call.tool_id, subagents=nested)
            subagent = _trajectory(self.agent, steps, nested)
            subagent["trajectory_id"] = call_id
            subagents.append(subagent)
            result["subagent_trajectory_ref"] = [{"trajectory_id": call_id}]
        return result


def read_trajectory(path: Path) -> tuple[Iteration, ...]:
    """Each user step starts a turn. The calls of sub-agents are included, and tool names are left as they are."""
    resolved = path.resolve()
    reader = _TrajectoryReader(resolved.parent)
    try:
        return tuple(reader.turns(resolved.name))
    except KeyError as error:
        raise BadInput(f"{path} is not an ATIF trajectory: it lacks the key `{error.args[0]}`") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise BadInput(f"{path} is not an ATIF trajectory: {error}") from None


@attrs.define
class _TrajectoryReader:
    """Reads a trajectory, and the files in its folder that it links to."""

    folder: Path
    opened: set[Path] = attrs.Factory(set)
    unread_subagents: dict[str, Json] = attrs.Factory(dict)
    """The embedded trajectories, by id, that no result has referred to yet."""

    def turns(self, name: str) -> Iterator[Iteration]:
        root = self._load(name)
        turns = _split_turns(self._steps(root))
        for number, (prompt, steps) in enumerate(turns, 1):
            calls = list(self._calls(steps, parent=None))
            if number == len(turns):
                calls += self._calls_of_unread_subagents()
            model = root["agent"].get("model_name")
            yield _iteration(number, prompt, steps, calls, model)

    def _load(self, name: str) -> Json:
        path = (self.folder / name).resolve()
        if not path.is_relative_to(self.folder) or path in self.opened:
            raise ValueError(f"`{name}` is outside its folder, or is referred to twice")
        self.opened.add(path)
        return dict(orjson.loads(path.read_bytes()))

    def _steps(self, trajectory: Json) -> list[Json]:
        """The trajectory's own steps, and those of the files that continue it."""
        for subagent in trajectory.get("subagent_trajectories") or ():
            self.unread_subagents[subagent["trajectory_id"]] = subagent
        steps = [step for step in trajectory["steps"] if not step.get("is_copied_context")]
        continuation = trajectory.get("continued_trajectory_ref")
        if continuation:
            steps += self._steps(self._load(continuation))
        return steps

    def _calls(self, steps: list[Json], parent: str | None) -> Iterator[ToolCall]:
        for reply_index, step in enumerate(steps):
            observation = step.get("observation") or {}
            results = observation.get("results", ())
            result_of_call = {result.get("source_call_id"): result for result in results}
            for call in step.get("tool_calls") or ():
                result = result_of_call.get(call["tool_call_id"], {})
                yield _tool_call(call, result, reply_index, parent)
            for result in results:
                yield from self._calls_of_subagents(result)

    def _calls_of_subagents(self, result: Json) -> Iterator[ToolCall]:
        parent = result.get("source_call_id") or "subagent"
        for link in result.get("subagent_trajectory_ref") or ():
            subagent = self.unread_subagents.pop(link.get("trajectory_id"), None)
            if not subagent and link.get("trajectory_path"):
                subagent = self._load(link["trajectory_path"])
            if subagent:
                yield from self._calls(self._steps(subagent), parent)

    def _calls_of_unread_subagents(self) -> Iterator[ToolCall]:
        while self.unread_subagents:
            trajectory_id, subagent = self.unread_subagents.popitem()
            yield from self._calls(self._steps(subagent), parent=trajectory_id)


def _split_turns(steps: list[Json]) -> list[tuple[str, list[Json]]]:
    """Each prompt, and the steps that answer it."""
    turns: list[tuple[str, list[Json]]] = []
    for step in steps:
        if step["source"] == "user":
            turns.append((_text_of(step["message"]), []))
        elif step["source"] == "agent" or step.get("observation"):
            if not turns:
                turns.append(("", []))
            _, answers = turns[-1]
            answers.append(step)
    return turns


def _iteration(number: int, prompt: str, steps: list[Json], calls: list[ToolCall], model: str | None) -> Iteration:
    replies = 0
    final_text = ""
    for step in steps:
        if step["source"] == "agent":
            replies += 1
            final_text = _text_of(step["message"]) or final_text
    numbered = [attrs.evolve(call, sequence_number=index) for index, call in enumerate(calls)]
    main_thread = [call for call in calls if call.parent_tool_id is None]
    failed = [call for call in main_thread if call.result_status == "error"]
    return Iteration(
        iteration=number,
        user_input=prompt,
        agent_output=final_text,
        model_used=model,
        assistant_turn_count=replies,
        tool_calls=len(main_thread),
        failed_tool_calls=len(failed),
        subagent_tool_calls=len(calls) - len(main_thread),
        commands=numbered,
    )


def _tool_call(call: Json, result: Mapping[str, Any], reply_index: int, parent: str | None) -> ToolCall:
    call_extra = call.get("extra") or {}
    result_extra = result.get("extra") or {}
    status = call_extra.get("result_status")
    return ToolCall(
        tool_name=call["function_name"],
        parameters=dict(call["arguments"]),
        result_status=status if status in ("success", "error") else "unknown",
        tool_id=call["tool_call_id"],
        result_summary=_text_of(result.get("content")) or None,
        assistant_turn_index=reply_index,
        parent_tool_id=parent,
        duration_ms=result_extra.get("duration_ms"),
    )


def _text_of(content: str | list[Json] | None) -> str:
    """Content is either text, or a list of parts of which some are text."""
    if isinstance(content, str):
        return content
    texts = [part["text"] for part in content or () if "text" in part]
    return "\n".join(texts)
