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
      - uses: actions/checkout@v7
      - uses: ./.github/actions/setup
      - run: tools/dev test --shard ${{ matrix.shard }}/${{ strategy.job-total }} --junit shard-${{ matrix.shard }}.xml
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: shard-${{ matrix.shard }}.xml

  report:
    needs: test
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          merge-multiple: true
      - run: tools/dev merge shard-*.xml --junit junit.xml
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: junit
          path: junit.xml

  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/setup
      - run: tools/dev lint

  slow:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/setup
      # Without the variants: a runner's 14 GB would not hold their builds and torch beside the peers and the models.
      - shell: bash
        run: >
          tools/dev test --slow --list | grep -v -e --variant -e /windows: |
          xargs tools/dev test --shard ${{ matrix.shard }}/${{ strategy.job-total }}

  variant:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        variant: [asan, tsan, newest-torch, clang, aarch64, portable, armv7, musl]
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/setup
      - run: tools/dev test --variant ${{ matrix.variant }}

  wheels:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    steps:
      - uses: actions/checkout@v7
      - run: pipx run --spec 'cibuildwheel>=3,<4' cibuildwheel
      - uses: actions/upload-artifact@v7
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl

  npm:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/setup
      - run: tools/dev package npm dist
      - uses: actions/upload-artifact@v7
        with:
          name: npm
          path: dist/*.tgz

  windows:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/setup
      - run: tools/dev package windows dist
      - run: tools/dev test --variant windows
      - uses: actions/upload-artifact@v7
        with:
          name: windows
          path: dist

  musl:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/setup
      - run: tools/dev package musl dist
      - uses: actions/upload-artifact@v7
        with:
          name: musl
          path: dist/rushlight-run

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v7
        with:
          name: sdist
          path: dist/*.tar.gz

  buck2:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3]
    env:
      BUCK2_RELEASE: "2026-08-22"
    steps:
      - uses: actions/checkout@v7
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
      - run: tools/dev test --shard ${{ matrix.shard }}/${{ strategy.job-total }} --junit buck2.xml
        env:
          RUSHLIGHT_BUILD_TOOL: buck2
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: buck2-shard-${{ matrix.shard }}
          path: buck2.xml
      - if: matrix.shard == 1
        run: buck2 run //test_models:regenerate -- "$RUNNER_TEMP/fixtures"
      - if: matrix.shard == 2
        run: tools/dev test //tools/tests:buck2_test
