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
  - which-model.md
  - gallery.md
  - Tables:
      - guide.md
      - tables.md
      - selection.md
      - clusters.md
      - classifying.md
      - outliers.md
      - scikit-learn.md
      - large-data.md
  - Pictures:
      - images.md
      - defects.md
      - restoring.md
      - command-line.md
  - Distances:
      - comparing.md
      - transport.md
      - words.md
  - Methods:
      - model.md
      - methods-tables.md
      - methods-pictures.md
      - methods-transport.md
  - Benchmarks:
      - benchmarks-holdout.md
      - benchmarks.md
      - benchmarks-pictures.md
      - benchmarks-depth.md
      - benchmarks-speed.md
      - benchmarks-tables.md
      - benchmarks-transport.md
  - Reference:
      - saving.md
      - plots.md
      - limits.md
      - api.md
      - contributing.md
