task_id: speed-up-duplicates
description: Make a quadratic function linear
tags: [performance]
initial_prompt: |
  `duplicates` in orders.py takes minutes on a day's orders. Make it take linear time, with the same results.
  The tests run with `python3 -m unittest`.
sandbox:
  python: null
  template_sources:
    - {type: template_dir, path: workspace}
reference:
  directory: reference
success_criteria:
  - type: tests
    description: The hidden tests pass
    hidden: {test_orders.py: $TASK_DIR/hidden/test_orders.py}
