experiment_id: skill
description: Does the write-migration skill help Claude Code keep to a team's rules? Needs a key or a login.
tasks: [../use-migration-skill]
defaults:
  repeats: 5
variants:
  - variant_id: without-skill
    agent:
      plugins: null
  - variant_id: with-skill
    agent:
      plugins:
        - {type: local, path: ../use-migration-skill/plugin}
