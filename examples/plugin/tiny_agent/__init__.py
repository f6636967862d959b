"""An example plugin for coder-eval."""
