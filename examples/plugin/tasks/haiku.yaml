task_id: haiku
description: Write a short poem
initial_prompt: Write a haiku about tests to poem.txt.
agent:
  type: tiny
  model: claude-sonnet-4-6
sandbox:
  python: null
success_criteria:
  - type: max_lines
    description: It has three lines at most
    path: poem.txt
    limit: 3
