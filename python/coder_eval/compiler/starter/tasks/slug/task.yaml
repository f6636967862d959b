task_id: slug
description: Make a script turn titles into URL slugs.
tags: [starter]
initial_prompt: |
  slug.sh should print its argument as a URL slug: in lower case, with one hyphen
  between words and none at either end. "Hello, World!" becomes hello-world. Fix it.

sandbox:
  python: null # this task needs no virtual environment
  template_sources:
    - type: template_dir
      path: workspace # what the agent starts with

reference:
  directory: reference # a solution that the agent never sees; `coder-eval audit` checks the task with it

success_criteria:
  - type: run_command
    description: Words are joined by hyphens
    command: sh slug.sh "Release Notes"
    expected_stdout: release-notes
  - type: run_command
    description: Punctuation is dropped
    command: sh slug.sh "  What's new, in 2.0?"
    expected_stdout: what-s-new-in-2-0
