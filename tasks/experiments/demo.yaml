experiment_id: demo
description: >-
  Two scripted agents, with no model behind them. They replay prepared edits to show what a run and its report look
  like, so the results say nothing about any real agent.
tasks: [..]
gate:
  variants: [careful]
  min_pass_rate: 0.8
defaults:
  repeats: 2
  agent:
    type: command
  # An agent cannot read the project, so its script arrives with the workspace.
  template_sources:
    - {type: template_dir, path: demo_agent, mount_point: .demo}
variants:
  - variant_id: hasty
    description: Scripted. Stops as soon as the visible tests pass.
    agent:
      command: python3 .demo/agent.py hasty
      plugins: null
  - variant_id: careful
    description: Scripted. Reads its work again, and mends what the visible tests missed.
    agent:
      command: python3 .demo/agent.py careful
      plugins: null
