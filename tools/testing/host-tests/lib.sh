# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Shared by the scripts here, which run in the top directory of the checkout.

set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# expect STATUS PATTERN COMMAND...: check its status, and that PATTERN is in its output.
expect() {
	local status=0
	"${@:3}" &>"$scratch/output" || status=$?
	((status == $1)) && grep -qE -- "$2" "$scratch/output" && return
	cat "$scratch/output"
	echo "'${*:3}' exited with $status; expected $1 and the output /$2/"
	exit 1
}
