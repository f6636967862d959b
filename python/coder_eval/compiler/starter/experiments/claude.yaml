experiment_id: system-prompt
description: Does asking the agent to test its work help? Needs the `claude` CLI, and its login or ANTHROPIC_API_KEY.
tasks: [../tasks]
defaults:
  repeats: 3
  agent:
    type: claude-code
  run_limits:
    max_usd: 0.50
variants:
  - variant_id: baseline
  - variant_id: careful
    agent:
      system_prompt: Try your change on awkward inputs before you finish.
