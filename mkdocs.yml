site_name: Tilewright
site_description: A tile language for CPUs
strict: true
use_directory_urls: false  # so that site/ can be read without a server
hooks: [docs/theme/hooks.py]
exclude_docs: "*.py"
extra_css: [theme/manual.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

nav:
  - Home: index.md
  - Start:
      - Tutorial: tutorial.md
      - Training: training.md
      - Gallery: gallery.md
      - Coming from Triton: triton.md
  - Guides:
      - Layouts: layouts.md
      - Gradients: gradients.md
      - Editors: editors.md
      - Debugging: debugging.md
      - Tuning: tuning.md
      - torch.compile: compile.md
      - Integrations: integrations.md
      - Shipping: shipping.md
      - Export: export.md
      - Example models: models.md
  - Reference:
      - Language: language.md
      - Python and the command line: python.md
      - Ops: ops.md
      - Errors: errors.md
      - Runtime: runtime.md
  - Measurements:
      - Performance: performance.md
      - Numerics: numerics.md
      - ONNX's test cases: onnx.md
  - Development:
      - Architecture: architecture.md
      - Contributing: contributing.md
