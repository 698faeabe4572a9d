name: Set up
description: Installs the tools, and restores the results of earlier builds.

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v7
      with:
        python-version: "3.11"
    - uses: actions/cache@v5
      with:
        path: |
          ~/.cache/rushlight/actions
          ~/.cache/rushlight/mypy
        key: results-${{ github.job }}-${{ strategy.job-index }}-${{ github.sha }}
        restore-keys: results-${{ github.job }}-${{ strategy.job-index }}-
    # Each run adds to the cache, and Bazel renews the time of what it uses.
    - run: mkdir -p ~/.cache/rushlight/actions && find ~/.cache/rushlight/actions -type f -mtime +7 -delete
      shell: bash
    - run: tools/dev setup
      shell: bash
