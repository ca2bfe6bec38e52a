# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The crates under tools/. All checkouts build in one copy of the sources and one
# target directory, so that dependencies are compiled once.

CARGO_SOURCE=$CACHE/cargo/source
CARGO_TARGET=$CACHE/cargo/target

# run_cargo CRATE SUBCOMMAND ARGUMENT...: the caller holds the lock "cargo".
run_cargo() {
	[[ -f $CHECKOUT/tools/$1/Cargo.toml ]] || die "there is no crate in tools/$1"
	mirror "$CARGO_SOURCE" .
	in_root --chdir "$(inside "$CARGO_SOURCE")/tools/$1" \
		--setenv CARGO_TARGET_DIR "$(inside "$CARGO_TARGET")" cargo --locked "${@:2}"
}

# larderctl also compiles some of the module's files; its last build says which.
larderctl_digest() {
	local inputs=()
	[[ ! -f $WORK/larderctl.inputs ]] || mapfile -t inputs <"$WORK/larderctl.inputs"
	source_digest tools/larderctl "${inputs[@]}"
}

build_larderctl() {
	say "building larderctl"
	mkdir -p "$WORK"
	rm -f "$WORK"/larderctl{,.stamp}
	run_cargo larderctl build --release >&2 || return
	tr ' ' '\n' <"$CARGO_TARGET/release/larderctl.d" |
		sed -n "s|^$(inside "$CARGO_SOURCE")/||p" >"$WORK/larderctl.inputs"
	cp "$CARGO_TARGET/release/larderctl" "$WORK/larderctl"
	CHECKOUT=$CARGO_SOURCE larderctl_digest >"$WORK/larderctl.stamp"
}

refresh_larderctl() {
	stamp_is "$WORK/larderctl.stamp" "$(larderctl_digest)" || locked cargo build_larderctl
}

# Leave a current larderctl in WORK. Most scripts do not need it, so when it does
# not compile they run without it.
ensure_larderctl() {
	[[ -f $CHECKOUT/tools/larderctl/Cargo.toml ]] || return 0
	locked "${WORK##*/}-larderctl" refresh_larderctl ||
		say "warning: larderctl does not build, so the guest will lack it"
}
