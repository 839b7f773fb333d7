# Builds the wheels and the binaries of a tag, and keeps them as the run's artifacts, and tries the crate's
# package. It publishes nothing.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --out dist
          manylinux: "2_28"
      - name: Try the wheel
        run: |
          pip install dist/*.whl
          latticeql -q demo
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ runner.os }}-${{ runner.arch }}
          path: dist/*.whl

  binary:
    strategy:
      fail-fast: false
      matrix:
        # A binary needs the C library that it was built with, or a later one.
        os: [ubuntu-22.04, ubuntu-22.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup update stable
      - run: cargo +stable build --release --locked --features cluster
      - run: target/release/latticeql -q demo
      # An artifact would lose the permission to run it.
      - run: tar -czf latticeql.tar.gz LICENSE -C target/release latticeql
      - uses: actions/upload-artifact@v4
        with:
          name: latticeql-${{ runner.os }}-${{ runner.arch }}
          path: latticeql.tar.gz

  packaging:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: rustup update stable
      - run: .ci/packaging
        env:
          RUSTUP_TOOLCHAIN: stable
