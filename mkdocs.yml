site_name: burn-telemetry
site_description: The logging layer for Hydra training code
theme:
  name: material
  font: false  # the theme's fonts would be loaded from Google
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
plugins: [search]
hooks: [docs/repository.py]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 4}
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: /repository/
# `make docs` turns each of these warnings into a failure.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start: index.md
  - Tutorial: tutorial.md
  - How-to guides:
      - Move from another logger: migrating.md
      - Use Lightning or Transformers: frameworks.md
      - Log media and tables: values.md
      - Measure a training loop: measuring.md
      - Configure logging: configs.md
      - Keep secrets out: secrets.md
      - Save checkpoints: checkpoints.md
      - Restart a run: restarts.md
      - Log folds and evaluations: history.md
      - Run a sweep: sweeps.md
      - Work on Windows or macOS: systems.md
      - Run on a cluster: clusters.md
      - Keep runs in a bucket: cloud.md
      - Read runs from a URL: urls.md
      - Find what went wrong: health.md
      - Decide and publish: deciding.md
      - Share a report: report.md
      - Write a destination: writing-a-destination.md
  - Reference:
      - Command line: cli.md
      - Python API: api.md
      - Options: options.md
      - Messages: messages.md
      - Glossary: glossary.md
      - Destinations:
          - console.md
          - tensorboard.md
          - otel.md
          - rerun.md
          - wandb.md
          - mlflow.md
      - Journal format: journal-format.md
      - Bucket format: cloud-format.md
  - Explanation:
      - Guarantees: guarantees.md
      - How runs are ranked: ranking.md
      - Performance: performance.md
      - Architecture: architecture.md
