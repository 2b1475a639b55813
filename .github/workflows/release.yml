name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yml

  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the crate's version
        run: test "v$(cargo pkgid -p detonate | sed 's/.*[#@]//')" = "$GITHUB_REF_NAME"
      - name: Build the static binary, and the image around it
        run: cargo xtask image --tag "detonate:$GITHUB_REF_NAME"
      - run: docker run --rm --privileged "detonate:$GITHUB_REF_NAME" doctor
      - run: docker save "detonate:$GITHUB_REF_NAME" | gzip >"dist/detonate-$(uname -m)-image.tar.gz"
        shell: bash
      - run: mv dist/detonate "dist/detonate-$(uname -m)-linux"
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.runner }}
          path: dist/detonate-*
          if-no-files-found: error

  publish:
    needs: [test, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          pattern: dist-*
          merge-multiple: true
      - run: sha256sum detonate-* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes detonate-* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
