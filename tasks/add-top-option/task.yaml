task_id: add-top-option
description: Add an option to a command-line tool
tags: [feature]
initial_prompt: |
  Add `--top N` to wordcount.py, to print only the first N lines. N below 1 is a usage error, with exit code 2.
  Without the option, nothing changes. The tests run with `python3 -m unittest`.
sandbox:
  python: null
  template_sources:
    - {type: template_dir, path: workspace}
reference:
  directory: reference
success_criteria:
  - type: tests
    description: The hidden tests pass
    hidden: {test_wordcount.py: $TASK_DIR/hidden/test_wordcount.py}
