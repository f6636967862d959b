task_id: fix-split-bill
description: Fix rounding that loses cents
tags: [bug-fix]
initial_prompt: |
  Splitting 100 cents among 3 people with bill.py loses a cent. Make `split` do what its docstring says.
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
    hidden: {test_bill.py: $TASK_DIR/hidden/test_bill.py}
