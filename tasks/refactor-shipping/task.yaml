task_id: refactor-shipping
description: Fold three copies of a function into one
tags: [refactor]
initial_prompt: |
  shipping.py says the same thing three times. Replace its functions with one, `quote(zone, grams)`, where `zone` is
  the old function's name, and remove the old ones. Prices and error messages must not change, and the weight is to
  be checked in one place. The tests run with `python3 -m unittest`.
sandbox:
  python: null
  template_sources:
    - {type: template_dir, path: workspace}
reference:
  directory: reference
success_criteria:
  - type: tests
    description: The hidden tests pass
    hidden: {test_shipping.py: $TASK_DIR/hidden/test_shipping.py}
