task_id: fix-free-slots
description: Fix a calendar that offers busy time as free
tags: [bug-fix]
initial_prompt: |
  `free_slots` in slots.py offers times at which people are in meetings. Find the causes and fix them, so that
  both functions do what their docstrings say. The tests run with `python3 -m unittest`.
sandbox:
  python: null
  template_sources:
    - {type: template_dir, path: workspace}
reference:
  directory: reference
success_criteria:
  - type: tests
    description: The hidden tests pass
    hidden: {test_slots.py: $TASK_DIR/hidden/test_slots.py}
