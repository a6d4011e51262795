# shellcheck shell=bash
# What tools/dev and its tasks share. Each of them sources this first.

source_dir=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/../..")
build_dir=$(readlink -m "${UROCE_BUILD_DIR:-$source_dir/build}")
export UROCE_BUILD_DIR=$build_dir
cd "$source_dir" || exit

# Debian's modules are installed for Debian's Python, whichever one comes first in PATH.
# shellcheck disable=SC2034
python=/usr/bin/python3

say() { printf 'tools/dev: %s\n' "$*" >&2; }

fail() {
  say "$@"
  exit 2
}
