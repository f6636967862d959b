task_id: add-compound-durations
description: Extend a parser without making it lax
tags: [feature]
initial_prompt: |
  Let `parse` in durations.py take several units at once, as in `1h30m` or `2h5s`. Each unit may come once, largest
  first, with nothing between them. All other text still raises ValueError. The tests run with `python3 -m unittest`.
sandbox:
  python: null
  template_sources:
    - {type: template_dir, path: workspace}
reference:
  directory: reference
success_criteria:
  - type: tests
    description: The hidden tests pass
    hidden: {test_durations.py: $TASK_DIR/hidden/test_durations.py}
