# A tag such as v0.2.0 builds the packages, tries them, and attaches them to a release.
name: release
on:
  push: {tags: ["v*"]}
  workflow_dispatch:

permissions: {contents: read}

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    container: debian:12
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$PWD" && tools/dev package
      - uses: actions/upload-artifact@v4
        with:
          name: packages-${{ runner.arch }}
          path: build/packages/
          if-no-files-found: error

  try:
    needs: build
    strategy:
      matrix:
        runner: [ubuntu-22.04, ubuntu-24.04, ubuntu-22.04-arm, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/download-artifact@v4
        with: {name: "packages-${{ runner.arch }}"}
      - run: sudo apt-get update && sudo apt-get install -y rdmacm-utils
      - run: mkdir tree && tar -xf uroce-*.tar.gz -C tree --strip-components=1
      - run: echo "$PWD/tree/bin" >>"$GITHUB_PATH"
      - run: |
          timeout 60 uroce run -- sh -ec 'rping -s -V -C 100 & uroce wait --port 7174
                                          rping -c -V -C 100 -a 127.0.0.1; wait $!'

  publish:
    needs: try
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    permissions: {contents: write}
    steps:
      - uses: actions/download-artifact@v4
        with: {merge-multiple: true}
      - run: sha256sum uroce* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" uroce* SHA256SUMS --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
