site_name: openclaw_jax
strict: true
theme:
  name: material
  font: false
hooks: [docs/site_hooks.py]
exclude_docs: |
  site_hooks.py
  __pycache__/
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions: [pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warn_missing_types: false }
            heading_level: 3
            inherited_members: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - Start: index.md
  - tutorial.md
  - Using it:
      - training.md
      - agents.md
      - memory.md
      - data.md
      - changing.md
      - critics.md
      - search.md
      - debugging.md
      - environments.md
      - wrappers.md
      - adapters.md
      - suites.md
      - several-agents.md
      - experiments.md
      - accelerators.md
      - papers.md
      - serving.md
      - migrating.md
  - Baselines:
      - baselines.md
      - general-presets.md
      - baselines-minatar.md
      - baselines-dqn.md
      - baselines-mujoco.md
      - baselines-brax.md
      - baselines-goals.md
      - baselines-lander.md
      - baselines-classic.md
  - Applications:
      - Workflow alignment: [alignment.md, alignment-assistants.md, alignment-interface.md, alignment-method.md]
      - Traffic: [traffic.md, corridor.md, counts.md, calibration.md, sumo.md, controller.md]
      - recommender.md
      - recommender-serving.md
      - recommender-method.md
      - territory.md
  - Look-up: [settings.md, api.md, reference.md, formats.md, benchmarks.md]
  - The project: [architecture.md, contributing.md, changelog.md]
extra_css: [tables.css]
