"""Task and experiment files in, a frozen plan out. Whatever can be known before spending is decided here."""

from coder_eval.compiler.diagnostics import CompileError, Diagnostic
from coder_eval.compiler.pipeline import Compiled, compile_plan
from coder_eval.compiler.request import Request

__all__ = ["CompileError", "Compiled", "Diagnostic", "Request", "compile_plan"]
