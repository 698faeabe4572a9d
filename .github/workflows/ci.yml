name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3]
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/setup
      - run: tools/dev test --shard ${{ matrix.shard }}/${{ strategy.job-total }}

  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/setup
      - run: tools/dev lint

  slow:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/setup
      - run: tools/dev test --slow

  buck2:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      BUCK2_RELEASE: "2026-08-22"
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/setup
      - name: Install Buck2
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          mkdir "$RUNNER_TEMP/bin"
          gh release download "$BUCK2_RELEASE" --repo facebook/buck2 \
            --pattern buck2-x86_64-unknown-linux-musl.zst --output "$RUNNER_TEMP/buck2.zst"
          zstd --decompress "$RUNNER_TEMP/buck2.zst" -o "$RUNNER_TEMP/bin/buck2"
          chmod +x "$RUNNER_TEMP/bin/buck2"
          echo "$RUNNER_TEMP/bin" >> "$GITHUB_PATH"
      - run: buck2 test //... --exclude slow
      - run: buck2 run //test_models:regenerate -- "$RUNNER_TEMP/fixtures"
