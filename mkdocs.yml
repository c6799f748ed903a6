site_name: all
site_dir: build/site
strict: true
theme:
  name: readthedocs
  highlightjs: false  # it would come from another host
validation:
  anchors: warn
  omitted_files: warn
nav:
  - Guides:
      - index.md
      - simulator.md
      - simpy.md
      - fmu.md
      - plant.md
      - log.md
      - algorithm.md
      - troubleshooting.md
      - migrating.md
  - Describing a problem:
      - environments.md
      - sets.md
      - guidance.md
      - games.md
      - datasets.md
  - Training:
      - auto.md
      - defaults.md
      - agents.md
      - cores.md
      - atari.md
      - offline.md
      - sweeps.md
      - speed.md
  - Using a policy:
      - deploying.md
      - export.md
  - Reference:
      - command.md
      - python.md
      - concepts.md
      - runs.md
      - flags.md
      - reference.md
      - benchmarks.md
