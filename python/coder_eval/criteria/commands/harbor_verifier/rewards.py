"""Reads the rewards that a verifier wrote, and scores them."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

from coder_eval.criteria.workspace import Unreadable, Workspace

MAIN_KEY = "reward"


class NoReward(Exception):
    """The tests left nothing to score."""


def read_rewards(folder: Path) -> dict[str, float]:
    files = Workspace(folder)
    try:
        if os.path.lexists(folder / "reward.json"):
            rewards = json.loads(files.read_text("reward.json"))
        else:
            rewards = {MAIN_KEY: float(files.read_text("reward.txt"))}
        if not rewards or not isinstance(rewards, dict) or not all(map(_is_finite_number, rewards.values())):
            raise ValueError("a reward must be a finite number")
    except (Unreadable, ValueError, OverflowError) as error:
        raise NoReward(f"test.sh left no reward ({error})") from None
    return {name: float(number) for name, number in rewards.items()}


def _is_finite_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def score_of(rewards: Mapping[str, float], key: str, out_of: float) -> float:
    """Without a reward named `reward`, the score is the mean of them all."""
    if key in rewards:
        chosen = [rewards[key]]
    elif key == MAIN_KEY or len(rewards) == 1:
        chosen = list(rewards.values())
    else:
        raise NoReward(f"the rewards {json.dumps(rewards)} have no `{key}`; set `reward.key` to one of them")
    return fmean(min(max(reward / out_of, 0.0), 1.0) for reward in chosen)
