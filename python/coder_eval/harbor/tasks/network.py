"""Translates the networks of a Harbor task's phases: its set-up, and the agent and the verifier of each step."""

from coder_eval.harbor.tasks.config import Table

Network = str | dict[str, list[str]]
"""A value of `sandbox.network`."""

_OWN_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
"""In Harbor these are the container's own, which it always reaches. In a list of ours they would be the host's."""


def network_keys(config: Table) -> Table:
    """The keys of `sandbox` for the task's networks."""
    baseline = baseline_network(config.get("environment", {}))
    networks = [_agent_network(config, {}), verifier_network(config, {})]
    for step in config.get("steps", ()):
        networks += [_agent_network(config, step), verifier_network(config, step)]

    if any(network != baseline for network in networks):
        agent, verifier = networks[:2]
        return {"network": agent, "grading": {"network": verifier}, "docker": {"setup_network": baseline}}
    if baseline == "host":
        return {"docker": {"network": "bridge"}}
    if baseline == "model":
        return {"docker": {"network": "none"}}
    return {"network": baseline, "docker": {}}


def web_tools(config: Table) -> bool | None:
    """False under a limit, since a provider that searches the web for the agent is beyond the container's network."""
    steps = config.get("steps") or [{}]
    if all(_agent_network(config, step) == "host" for step in steps):
        return None
    return False


def step_agent_network(config: Table, step: Table) -> Network | None:
    """None unless it differs from the task's, so that an experiment can still set that."""
    network = _agent_network(config, step)
    return None if network == _agent_network(config, {}) else network


def step_verifier_network(config: Table, step: Table) -> Network | None:
    """None unless it differs from the task's, which is `sandbox.grading.network`."""
    network = verifier_network(config, step)
    return None if network == verifier_network(config, {}) else network


def baseline_network(environment: Table) -> Network:
    """What a container has outside the agent's and the verifier's phases."""
    older = "host" if environment.get("allow_internet", True) else "model"
    return _stated(environment) or older


def verifier_network(config: Table, step: Table) -> Network:
    """What the tests of a step reach, or those of the whole task if `step` is empty."""
    of_step = step.get("verifier", {})
    of_task = config.get("verifier", {})
    environment = config.get("environment", {})
    if of_step.get("environment_mode") != "shared":
        environment = of_step.get("environment", of_task.get("environment", environment))
    return _stated(of_step) or _stated(of_task) or baseline_network(environment)


def _agent_network(config: Table, step: Table) -> Network:
    stated = _stated(step.get("agent", {})) or _stated(config.get("agent", {}))
    return stated or baseline_network(config.get("environment", {}))


def _stated(table: Table) -> Network | None:
    mode = table.get("network_mode")
    written = table.get("allowed_hosts")
    if written and mode != "allowlist":
        raise ValueError('`allowed_hosts` needs `network_mode = "allowlist"` beside it')
    if isinstance(written, str):
        raise ValueError("`allowed_hosts` must be a list")
    if mode is None:
        return None
    if mode == "public":
        return "host"
    if mode not in ("no-network", "allowlist"):
        raise ValueError(f"the network mode `{mode}` is none of `public`, `no-network` and `allowlist`")
    hosts = [host for host in map(_as_pattern, written or ()) if host not in _OWN_LOOPBACK]
    return {"allow": hosts} if hosts else "model"


def _as_pattern(written: str) -> str:
    host = written.strip().lower().rstrip(".")
    is_ipv6_address = host.count(":") > 1 and "/" not in host
    return f"[{host}]" if is_ipv6_address else host
