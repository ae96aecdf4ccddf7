site_name: fedro-flwr
site_description: Byzantine-robust strategies for Flower, and a lab for comparing them
use_directory_urls: false
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md]
hooks: [docs/layout.py]

theme:
  name: material
  font: false # a page then calls no other host
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: teal }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal }

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # as GitHub's

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            docstring_options: { returns_multiple_items: false, warn_missing_types: false }
            members_order: source
            merge_init_into_class: true
            show_labels: false
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true

nav:
  - Home: README.md
  - Tutorials:
      - docs/protect.md
      - docs/worked_deployment.md
      - docs/tutorial.md
  - Guides:
      - docs/deployment.md
      - docs/running.md
      - docs/data.md
      - docs/predicting.md
      - docs/notebooks.md
      - docs/custom.md
      - docs/clients.md
      - docs/sweeps.md
      - docs/planning.md
      - docs/reports.md
      - docs/exams.md
  - Method and theory:
      - docs/threats.md
      - docs/trust.md
      - docs/theory.md
      - docs/leaderboard.md
      - docs/results.md
      - docs/performance.md
  - Reference:
      - docs/glossary.md
      - docs/server.md
      - docs/weights.md
      - docs/rules.md
      - docs/attacks.md
      - docs/keys.md
      - docs/formats.md
  - Python API:
      - docs/api/strategies.md
      - docs/api/records.md
      - docs/api/lab.md
      - docs/api/arrays.md
      - docs/api/clients.md
      - docs/api/theory.md
  - Examples:
      - examples/lora_text/README.md
      - examples/shakespeare/README.md
      - examples/byzfl_mnist/README.md
      - examples/rlr_fashion/README.md
  - Project:
      - CHANGELOG.md
      - CONTRIBUTING.md
      - docs/development.md
