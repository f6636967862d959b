"""Trajectories in Harbor's Agent Trajectory Interchange Format, out and in."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

import attrs
import orjson

from coder_eval.errors import BadInput
from coder_eval.files import replacing
from coder_eval.records import Iteration, Message, ToolCall, TrialResult, Usage

Node = dict[str, Any]
Threads = dict[str | None, list[ToolCall | Message]]


def write_trajectory(result: TrialResult, path: Path) -> None:
    agent = _node(name=result.agent_type, version=result.harness_version or "unknown", model_name=result.model_used)
    steps: list[Node] = []
    subagents: list[Node] = []
    for index, turn in enumerate(result.iterations):
        # Tool ids are unique only within a turn.
        said = list(_agent_steps(_threads(turn), None, f"{index}:" if index else "", agent, subagents))
        if turn.agent_output and not any(step["message"] for step in said):
            said.append({"source": "agent", "message": turn.agent_output})
        steps += [_node(source="user", message=turn.user_input, timestamp=turn.timestamp or None), *said]
    trajectory = _trajectory(agent, steps, subagents) | {
        "session_id": f"{result.task_id}/{result.variant_id}",
        "final_metrics": _metrics(result.total_token_usage),
    }
    with replacing(path) as file:
        file.write(orjson.dumps(trajectory, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))


def _node(**fields: Any) -> Node:
    return {key: value for key, value in fields.items() if value not in (None, [])}


def _trajectory(agent: Node, steps: list[Node], subagents: list[Node]) -> Node:
    steps = steps or [{"source": "system", "message": "No agent ran."}]
    numbered = [{"step_id": number, **step} for number, step in enumerate(steps, 1)]
    return _node(schema_version="ATIF-v1.8", agent=agent, steps=numbered, subagent_trajectories=subagents)


def _metrics(usage: Usage | None) -> Node:
    if not usage:
        return {}
    return _node(
        total_prompt_tokens=usage.input_tokens,
        total_completion_tokens=usage.output_tokens,
        total_cached_tokens=usage.cache_read_input_tokens,
        total_cost_usd=usage.total_cost_usd,
        extra={"cache_creation_tokens": usage.cache_creation_input_tokens},
    )


def _threads(turn: Iteration) -> Threads:
    """Messages and calls in the order that they came, under the call that spawned their agent."""
    calls = list(turn.commands)
    placed: list[tuple[float, ToolCall | Message]] = [*enumerate(calls)]
    placed += [(message.calls_before - 0.5, message) for message in turn.messages]
    known = {call.tool_id for call in calls}
    threads: Threads = defaultdict(list)
    for _, item in sorted(placed, key=lambda pair: pair[0]):
        threads[item.parent_tool_id if item.parent_tool_id in known else None].append(item)
    return threads


def _agent_steps(
    threads: Threads, parent: str | None, prefix: str, agent: Node, subagents: list[Node]
) -> Iterator[Node]:
    """A step for each reply of the model. Adds the sub-agents that these spawn to `subagents`."""
    for _, reply in groupby(threads.pop(parent, ()), key=lambda item: item.assistant_turn_index):
        texts: dict[str, list[str]] = {"text": [], "thinking": []}
        calls, results = [], []
        for item in reply:
            if isinstance(item, Message):
                texts[item.kind].append(item.text)
                continue
            call_id = prefix + (item.tool_id or f"call-{item.sequence_number}")
            call = {"tool_call_id": call_id, "function_name": item.tool_name, "arguments": dict(item.parameters)}
            calls.append(call | {"extra": {"result_status": item.result_status}})
            result = _node(
                source_call_id=call_id, content=item.result_summary, extra=_node(duration_ms=item.duration_ms)
            )
            if item.tool_id in threads:
                nested: list[Node] = []
                steps = list(_agent_steps(threads, item.tool_id, prefix, agent, nested))
                subagents.append(_trajectory(agent, steps, nested) | {"trajectory_id": call_id})
                result["subagent_trajectory_ref"] = [{"trajectory_id": call_id}]
            results.append(result)
        yield _node(
            source="agent",
            message="\n\n".join(texts["text"]),
            reasoning_content="\n\n".join(texts["thinking"]) or None,
            tool_calls=calls,
            observation={"results": results} if results else None,
        )


def read_trajectory(path: Path) -> tuple[Iteration, ...]:
    """Each user step starts a turn. The calls of sub-agents are included, and tool names are left as they are."""
    try:
        return tuple(_Reader(path.resolve().parent).turns(path.resolve().name))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise BadInput(f"{path} is not an ATIF trajectory: {type(error).__name__}: {error}") from None


def _text(content: str | list[Node] | None) -> str:
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content or () if "text" in part)


@attrs.define
class _Reader:
    folder: Path
    opened: set[Path] = attrs.Factory(set)
    embedded: dict[str, Node] = attrs.Factory(dict)

    def turns(self, name: str) -> Iterator[Iteration]:
        root = self._load(name)
        turns: list[tuple[str, list[Node]]] = []
        for step in self._steps(root):
            if step["source"] == "user":
                turns.append((_text(step["message"]), []))
            elif step["source"] == "agent" or step.get("observation"):
                turns = turns or [("", [])]
                turns[-1][1].append(step)
        for number, (prompt, steps) in enumerate(turns, 1):
            found = list(self._calls(steps, None))
            while number == len(turns) and self.embedded:
                unreferenced, trajectory = self.embedded.popitem()
                found += self._calls(list(self._steps(trajectory)), unreferenced)
            calls = [attrs.evolve(call, sequence_number=index) for index, call in enumerate(found)]
            replies = [_text(step["message"]) for step in steps if step["source"] == "agent"]
            main = [call for call in calls if call.parent_tool_id is None]
            yield Iteration(
                iteration=number,
                user_input=prompt,
                agent_output=next(filter(None, reversed(replies)), ""),
                model_used=root["agent"].get("model_name"),
                assistant_turn_count=len(replies),
                tool_calls=len(main),
                failed_tool_calls=sum(call.result_status == "error" for call in main),
                subagent_tool_calls=len(calls) - len(main),
                commands=calls,
            )

    def _load(self, name: str) -> Node:
        path = (self.folder / name).resolve()
        if not path.is_relative_to(self.folder) or path in self.opened:
            raise ValueError(f"`{name}` is outside its folder, or is referred to twice")
        self.opened.add(path)
        return dict(orjson.loads(path.read_bytes()))

    def _steps(self, trajectory: Node) -> Iterator[Node]:
        self.embedded |= {child["trajectory_id"]: child for child in trajectory.get("subagent_trajectories") or ()}
        yield from (step for step in trajectory["steps"] if not step.get("is_copied_context"))
        if continued := trajectory.get("continued_trajectory_ref"):
            yield from self._steps(self._load(continued))

    def _calls(self, steps: list[Node], parent: str | None) -> Iterator[ToolCall]:
        for index, step in enumerate(steps):
            results = (step.get("observation") or {}).get("results", ())
            by_call = {result.get("source_call_id"): result for result in results}
            for call in step.get("tool_calls") or ():
                yield _call(call, by_call.get(call["tool_call_id"], {}), index, parent)
            for result in results:
                for link in result.get("subagent_trajectory_ref") or ():
                    child = self.embedded.pop(link.get("trajectory_id"), None)
                    if child := child or (link.get("trajectory_path") and self._load(link["trajectory_path"])):
                        yield from self._calls(list(self._steps(child)), result.get("source_call_id") or "subagent")


def _call(call: Node, result: Mapping[str, Any], reply: int, parent: str | None) -> ToolCall:
    status = (call.get("extra") or {}).get("result_status")
    return ToolCall(
        tool_name=call["function_name"],
        parameters=dict(call["arguments"]),
        result_status=status if status in ("success", "error") else "unknown",
        tool_id=call["tool_call_id"],
        result_summary=_text(result.get("content")) or None,
        assistant_turn_index=reply,
        parent_tool_id=parent,
        duration_ms=(result.get("extra") or {}).get("duration_ms"),
    )
