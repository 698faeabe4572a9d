name: Set up
description: Installs the tools, and restores the results of earlier builds.

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      with:
        python-version: "3.11"
    - uses: actions/cache@v4
      with:
        path: |
          ~/.cache/rushlight/actions
          ~/.cache/rushlight/mypy
        key: results-${{ github.job }}-${{ strategy.job-index }}-${{ github.sha }}
        restore-keys: results-${{ github.job }}-${{ strategy.job-index }}-
    - run: tools/dev setup
      shell: bash
