experiment_id: scripted
description: Two shell scripts stand in for agents, so this needs no key and costs nothing.
tasks: [../tasks]
defaults:
  repeats: 3
  agent:
    type: command
variants:
  - variant_id: with-sed
    agent:
      command: |
        echo 'echo "$1" | tr A-Z a-z | tr -cs "a-z0-9\n" - | sed "s/^-//; s/-$//"' > slug.sh
  - variant_id: with-xargs
    agent:
      command: |
        echo 'echo "$1" | tr A-Z a-z | tr -c "a-z0-9\n" " " | xargs | tr " " -' > slug.sh
