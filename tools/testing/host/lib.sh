# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The one file that host-side scripts source.

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
source "$TESTING/host/root.sh"
source "$TESTING/host/kernel.sh"
source "$TESTING/host/module.sh"
source "$TESTING/host/cargo.sh"
source "$TESTING/host/images.sh"
source "$TESTING/host/qemu.sh"
