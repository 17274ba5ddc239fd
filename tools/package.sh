#!/usr/bin/env bash
# package.sh DIRECTORY: builds the Debian packages there, and checks them with lintian.
# It works on a copy of the source, because debhelper writes into the tree and beside it.
set -euo pipefail
cd "$(dirname "$0")/.."
mkdir -p "$1"
output=$(realpath "$1")

rm -rf "$output"/{source,*.deb,*.ddeb,*.buildinfo,*.changes}
mkdir "$output/source"
tar --create --anchored --exclude './build*' --exclude './.*' . | tar --extract --directory "$output/source"
(cd "$output/source" && dpkg-buildpackage --build=binary --no-sign) >"$output/log" 2>&1 || {
    tail -n 40 "$output/log" >&2
    exit 1
}
rm -r "$output/source"
lintian --allow-root --fail-on error,warning "$output"/*.changes
ls "$output"/*.deb
