site_name: deepmix
theme: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
validation:
  links:
    anchors: warn
  nav:
    omitted_files: warn
nav:
  - index.md
  - Mixtures:
      - guide.md
      - model.md
      - scikit-learn.md
      - large-data.md
  - images.md
  - transport.md
  - words.md
  - saving.md
  - plots.md
  - command-line.md
  - Figures:
      - benchmarks.md
      - benchmarks-transport.md
  - limits.md
  - api.md
  - contributing.md
