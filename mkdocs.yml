site_name: jaxtilt
site_description: Measure, plant and remove weaknesses of image classifiers, in JAX.

nav:
  - Tutorial: index.md
  - Guide:
      - models.md
      - data.md
      - command.md
      - sweeps.md
      - attacks.md
      - threat_models.md
      - tilting.md
      - auditing.md
      - training.md
  - Reference:
      - results.md
      - speed.md
      - limits.md
      - minimum_norm.md
      - api.md
  - contributing.md

exclude_docs: "*.py*"

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.superfences
  - toc: { permalink: true }

extra_javascript:
  - https://unpkg.com/mathjax@3/es5/tex-mml-chtml.js

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            # A docstring need not repeat the types of the signature, nor list every argument.
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            extensions: [docs/griffe_extension.py]
            filters: ["!^_"]
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false
            separate_signature: true
            show_signature_annotations: true
