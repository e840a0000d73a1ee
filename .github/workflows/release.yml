# On a tag such as v0.2.0, builds the binaries and the wheels and puts them in a draft release.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { os: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { os: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { os: macos-26, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.os }}
    env:
      TARGET: ${{ matrix.target }}
      # The same as the wheel's `manylinux`.
      GLIBC: "2.28"
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with: { python-version: "3.11" }
      - run: rustup default 1.95
      # Zig links against an older glibc than the runner's own.
      - name: Binary for Linux
        if: runner.os == 'Linux'
        run: |
          pip install cargo-zigbuild==0.24.1 ziglang==0.17.1
          cargo zigbuild --locked --release --package tokentime --target "$TARGET.$GLIBC"
          .github/check-glibc "target/$TARGET/release/tokentime" "$GLIBC"
        env: { CARGO_PROFILE_RELEASE_STRIP: symbols }
      - name: Binary for macOS
        if: runner.os == 'macOS'
        run: cargo build --locked --release --package tokentime --target "$TARGET"
        env: { CARGO_PROFILE_RELEASE_STRIP: symbols }
      - name: Try and pack the binary
        run: |
          mkdir -p dist tokentime
          cp "target/$TARGET/release/tokentime" README.md LICENSE tokentime/
          tokentime/tokentime run --requests 5 --out "$RUNNER_TEMP/run"
          tar -czf "dist/tokentime-$TARGET.tar.gz" tokentime
          rm -r tokentime
      - name: Wheel
        uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          rust-toolchain: "1.95"
          manylinux: "2_28"
          args: --release --out dist --target-dir target/wheel
      - name: Test the wheel
        run: |
          pip install --requirement python/tests/requirements.txt dist/*.whl
          pytest python/tests
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.target }}
          path: dist

  release:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v7
        with: { path: dist, merge-multiple: true }
      - run: pipx run maturin sdist --out dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
