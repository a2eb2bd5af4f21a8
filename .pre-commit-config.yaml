# The hooks run the tools in .venv, which scripts/test installs. They are the quick checks of that script.
exclude: ^static/vendor/
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: Lint Python
        entry: .venv/bin/ruff check --fix
        language: system
        types: [python]
      - id: ruff-format
        name: Format Python
        entry: .venv/bin/ruff format
        language: system
        types: [python]
      - id: lint-imports
        name: Check the layers
        entry: .venv/bin/lint-imports
        language: system
        types: [python]
        pass_filenames: false
      - id: djlint
        name: Lint templates
        entry: .venv/bin/djlint
        language: system
        files: ^templates/
      - id: biome
        name: Lint and format JavaScript and CSS
        entry: scripts/biome check --write
        language: system
        files: ^static/.*\.(js|css)$
