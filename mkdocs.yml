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
  - gallery.md
  - Tables:
      - guide.md
      - which-model.md
      - tables.md
      - selection.md
      - clusters.md
      - classifying.md
      - outliers.md
      - scikit-learn.md
      - large-data.md
      - model.md
  - Pictures:
      - images.md
      - defects.md
      - restoring.md
  - Transport:
      - comparing.md
      - transport.md
      - words.md
      - methods-transport.md
  - saving.md
  - plots.md
  - command-line.md
  - Figures:
      - benchmarks-holdout.md
      - benchmarks.md
      - benchmarks-speed.md
      - benchmarks-depth.md
      - benchmarks-tables.md
      - benchmarks-transport.md
  - limits.md
  - api.md
  - contributing.md
