task_id: use-migration-skill
description: Write a migration by rules that only a skill states
tags: [skill]
initial_prompt: |
  Add a database migration that lets us record when each user last logged in. Keep to the team's rules for migrations.
agent:
  plugins:
    - {type: local, path: plugin}
sandbox:
  python: null
  template_sources:
    - {type: template_dir, path: workspace}
reference:
  directory: reference
success_criteria:
  - type: tests
    description: The hidden tests pass
    hidden: {test_database.py: $TASK_DIR/hidden/test_database.py}
  - type: files_changed
    description: The first migration is left alone
    must_not_change: [migrations/0001_create_users.sql, database.py]
  - type: skill_triggered
    description: The agent used the skill
    skill_name: write-migration
    expected_skill: write-migration
    weight: 0
