name: Release

on:
  push:
    tags: ["v*"]

jobs:
  build:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-22.04, platform: linux-x86_64 }
          - { runner: macos-15, platform: macos-arm64 }
          - { runner: windows-2022, platform: windows-x86_64, suffix: .exe }
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    env:
      NAME: dssd-${{ github.ref_name }}-${{ matrix.platform }}
      PROGRAM: target/release/dssd${{ matrix.suffix }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: cargo build --release --locked
      - run: tests/smoke.sh "$PROGRAM"
      - name: Pack
        run: |
          mkdir -p "$NAME/completions"
          cp -r "$PROGRAM" README.md LICENSE docs assets/dssd.desktop assets/dssd.svg \
            assets/font-licences.txt "$NAME"
          for shell in bash zsh fish powershell; do
            "$PROGRAM" completions "$shell" > "$NAME/completions/dssd.$shell"
          done
          tar -czf "$NAME.tar.gz" "$NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: "*.tar.gz"

  publish:
    needs: build
    runs-on: ubuntu-22.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" ./*.tar.gz --repo "$GITHUB_REPOSITORY" --draft --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
