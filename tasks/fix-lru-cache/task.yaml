task_id: fix-lru-cache
description: Fix a cache that drops the wrong entries
tags: [bug-fix]
initial_prompt: |
  The cache in cache.py drops entries that are in use, and sometimes drops one when it has no need to. Make it do
  what its docstring says. The tests run with `python3 -m unittest`.
sandbox:
  python: null
  template_sources:
    - {type: template_dir, path: workspace}
reference:
  directory: reference
success_criteria:
  - type: tests
    description: The hidden tests pass
    hidden: {test_cache.py: $TASK_DIR/hidden/test_cache.py}
