site_name: jaxrl
site_description: Reinforcement-learning objectives as pure functions, and fast agents composed from them.
strict: true
use_directory_urls: false # So that the site opens from disk.
exclude_docs: hooks/
hooks: [docs/hooks/reference.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false # Pygments highlights at build time, so that no request leaves the site.
  navigation_depth: 2
extra_css: [site.css]

markdown_extensions:
  - attr_list
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_toc_entry: false
            show_source: false
            show_bases: false
            show_signature_annotations: true
            members_order: source
            filters: ["!^_", "^__call__$"]
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }

nav:
  - Home: index.md
  - Getting started:
      - start.md
      - migrating.md
  - How to train:
      - runs.md
      - agents.md
      - fine-tuning.md
      - tracking.md
      - tuning.md
      - scaling.md
      - kernels.md
      - accelerators.md
      - statistics.md
      - export.md
      - bench.md
  - How to use your own problem:
      - environments.md
      - suites.md
      - teams.md
      - pixels.md
      - goals.md
      - memory.md
      - curiosity.md
      - offline.md
      - extending.md
      - debugging.md
  - Concepts:
      - concepts.md
      - objectives.md
      - networks.md
      - learners.md
      - asynchronous.md
  - Results:
      - results.md
      - evidence.md
      - mujoco.md
      - abilities.md
      - speed.md
      - launches.md
  - Reference:
      - format.md
  - API reference: # The hook adds its pages.
      - All names: api.md
