"""Says in words how a setting has changed since a trial ran."""

from collections.abc import Mapping

from coder_eval.records import HalfSetting
from coder_eval.text import listed


def first_difference(old: HalfSetting, new: HalfSetting) -> str:
    for name, version in new.versions.items():
        if old.versions.get(name, version) != version:
            return f"{name} changed from version {old.versions[name]} to {version}"
    if old.models != new.models:
        return f"the model changed from {listed(old.models)} to {listed(new.models)}"
    if old.isolation != new.isolation:
        return f"the isolation changed from {old.isolation} to {new.isolation}"
    if old.variables != new.variables:
        return f"the value of {_changed_keys(old.variables, new.variables)} changed"
    if old.files != new.files:
        return f"the contents of {_changed_keys(old.files, new.files)} changed"
    return "the sandbox or its image changed"


def _changed_keys(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    return listed([key for key in sorted({*old, *new}) if old.get(key) != new.get(key)], most=3)
