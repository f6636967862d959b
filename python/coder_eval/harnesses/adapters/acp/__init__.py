"""Agents that speak the Agent Client Protocol: any program, and the presets for Copilot CLI and Qwen Code."""
