"""Learn whether a change made a coding agent better or worse. The Python API is `coder_eval.api`."""

__version__ = "0.1.0"
