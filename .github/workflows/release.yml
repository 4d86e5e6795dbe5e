# A tag such as v1.2.3 leaves a draft release. A run by hand only leaves the files with the run.
name: Release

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
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Make the wheel, the tarball and the image
        run: packaging/release
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: ls "dist/exeat-${GITHUB_REF_NAME#v}-$(uname -m)-linux.tar.gz"
      - name: Run the wheel on glibc 2.28
        run: |
          docker run --rm --volume "$PWD/dist:/dist:ro" quay.io/pypa/manylinux_2_28 sh -ec '
            python3.12 -m venv /fresh
            /fresh/bin/pip install --no-index --find-links /dist --pre exeat
            /fresh/bin/exeat demo
            /fresh/bin/exeat-audit --version'
      - name: Run the image
        run: |
          image=$(docker load --input dist/*.image.tar.gz)
          docker run --rm --read-only --tmpfs /tmp --cap-drop ALL "${image##* }" demo
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.runner }}
          path: dist
          compression-level: 0
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum --check ./*.sha256
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes "See CHANGELOG.md." ./*
