"""What only the machine knows about a trial. Reuse compares it."""

from collections.abc import Mapping

from attrs import Factory, frozen


@frozen(kw_only=True)
class HalfSetting:
    """What only the machine knows about one half of a trial. Reuse compares it whole."""

    isolation: str = ""
    network_unenforced: bool = False
    """The task's network is limited, and this isolation can block only a part of the rest."""
    image: str | None = None
    models: tuple[str, ...] = ()
    """Each model as it was resolved, with the address that its requests went to."""
    versions: Mapping[str, str | None] = Factory(dict)
    """The version of each agent CLI, by agent type."""
    variables: Mapping[str, str] = Factory(dict)
    """A digest of the value of each variable that its commands were given."""
    files: Mapping[str, str] = Factory(dict)
    """A digest of each granted path, and of the programs that no version number describes."""


@frozen(kw_only=True)
class Setting:
    """What the plan cannot know about a trial."""

    agent: HalfSetting = HalfSetting()
    grading: HalfSetting = HalfSetting()
