site_name: ReRoute
site_description: Ask a neural emulator "what if?"
site_dir: build/site
strict: true
use_directory_urls: false  # So that the site opens from disk, with no server.
exclude_docs: hooks/

theme:
  name: material
  font: false
  icon: {logo: material/call-split}
  features: [content.code.copy, navigation.footer, navigation.sections, toc.follow]
extra_css: [site.css]

hooks: [docs/hooks/reference.py, docs/hooks/repository.py, docs/hooks/notebooks.py]
extra:
  # Pages whose code is run. `NOTEBOOKS=none make docs` runs none, and `NOTEBOOKS='*co2*'` one.
  notebooks: !ENV [NOTEBOOKS, "tutorials/* pathways.md"]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {warnings: false}
            docstring_section_style: list
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

markdown_extensions:
  - mdx_truly_sane_lists
  - pymdownx.betterem
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

validation:
  anchors: warn
  unrecognized_links: warn

# A page that is not listed here joins the how-to guides.
nav:
  - Home: index.md
  - Tutorials:
      - From a spreadsheet to a checked answer: tutorials/spreadsheet.md
      - Reroute your own PyTorch model: tutorials/pytorch.md
      - A CO₂ what-if: tutorials/co2.md
  - How-to guides:
      - Write a pathway: pathways.md
      - Use the library: library.md
      - Write and run a job: jobs.md
      - Bring another kind of model: cookbook.md
      - Wrap Aurora or Anemoi: cookbook-weather.md
      - Solve for a setting, and export: solve-and-export.md
      - Read your data: data.md
      - Resume stopped work: resuming.md
      - Ask ACE2 about CO₂: ace.md
      - Track tropical cyclones: cyclones.md
      - Worked examples:
          - example-reactor.md
          - example-glucose.md
          - example-solar.md
          - example-airfoils.md
          - example-airfoils.md
  - Explanation:
      - method.md
      - trust.md
      - calibration.md
      - proofs.md
      - architecture.md
      - Results:
          - rough-pathways.md
          - advection-diffusion.md
          - climate-benchmark.md
          - speed.md
  - Reference:
      - Python: reference/python.md
      - Python for ACE: reference/ace.md
      - Python for cyclones: reference/cyclones.md
      - Python for tables: reference/tables.md
      - Commands: reference/commands.md
      - changelog.md
      - contributing.md
