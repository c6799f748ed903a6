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
  - A first run: index.md
  - Guides:
      - simulator.md
      - simpy.md
      - fmu.md
      - plant.md
      - log.md
      - algorithm.md
      - paper.md
      - troubleshooting.md
  - Topics:
      - defaults.md
      - guidance.md
      - command.md
      - python.md
      - environments.md
      - agents.md
      - cores.md
      - sets.md
      - offline.md
      - games.md
      - sweeps.md
      - deploying.md
      - export.md
      - speed.md
      - concepts.md
      - migrating.md
  - Reference:
      - flags.md
      - reference.md
      - runs.md
      - datasets.md
  - benchmarks.md
