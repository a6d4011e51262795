#!/usr/bin/env bash
# The steps of action.yml.
set -euo pipefail
# shellcheck source=dev/tasks/common.sh
source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../dev/tasks/common.sh"

prefix=$RUNNER_TEMP/uroce

in_container() { [[ -e /.dockerenv || -e /run/.containerenv ]]; }

# A runner's Docker builds on Debian 12, whose tarball suits every system, and whose libraries then
# stay out of the job's own builds. A job that has no Docker builds where it is.
builds_in_place() { in_container || ! command -v docker >/dev/null; }

step_name() {
  local digest
  digest=$({
    uname -m
    if builds_in_place; then cat /etc/os-release; fi
    find . \( -name '.*' ! -name . -o -path './build*' \) -prune -o -type f -print0 |
      LC_ALL=C sort -z | xargs -0 sha256sum
  } | sha256sum)
  printf 'key=uroce-%s\nprefix=%s\n' "${digest:0:32}" "$prefix" >>"$GITHUB_OUTPUT"
}

step_build() {
  local docker=()
  builds_in_place || docker=(docker run --rm --volume "$source_dir:$source_dir:ro" debian:12)
  mkdir -p "$prefix"
  # Only the tarball leaves Docker. The names are for the .deb: git may not reach its history.
  # shellcheck disable=SC2016
  "${docker[@]}" env UROCE_BUILD_DIR="$RUNNER_TEMP/uroce-build" DEBFULLNAME=nobody \
    DEBEMAIL=nobody@localhost sh -ec \
    '"$0/tools/dev" package --fast >&2; cat "$UROCE_BUILD_DIR"/packages/uroce-*.tar.gz' \
    "$source_dir" | tar -xz -C "$prefix" --strip-components=1
}

step_allow-namespaces() {
  # A container cannot change it, and Ubuntu 22.04 lacks it.
  in_container || sudo sysctl --ignore kernel.apparmor_restrict_unprivileged_userns=0
}

step_activate() {
  dev/tasks/install programs
  echo "$prefix/bin" >>"$GITHUB_PATH"
  echo "UROCE_PREFIX=$prefix" >>"$GITHUB_ENV"
  "$prefix/bin/uroce" run -- ibv_devices
}

"step_$1"
