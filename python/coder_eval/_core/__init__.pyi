from .distributions import *  # noqa: F403
from .stream import *  # noqa: F403
from .system import *  # noqa: F403
from .yaml import *  # noqa: F403
