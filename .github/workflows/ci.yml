name: CI

on:
  push:
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      # The rust-version of Cargo.toml. Pinned, so that a new clippy cannot fail an old commit.
      RUSTUP_TOOLCHAIN: 1.95.0
    steps:
      - uses: actions/checkout@v5
        with:
          # A shallow clone lacks the pull request's base and the first release, which tests read.
          fetch-depth: 0
          persist-credentials: false
      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
      - uses: actions/setup-go@v6
        with:
          go-version-file: examples/bare/go/go.mod
          cache: false
      # scripts/test installs llama.cpp and SeaweedFS with it.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Test
        env:
          # Empty on a push, where the contract is compared with the releases only.
          BATON_CONTRACT_REF: ${{ github.event.pull_request.base.sha }}
        run: bash .ci/run
