# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The build root: a Debian tree that holds the compilers, QEMU and the guest's programs.

SUITE=trixie
ROOT=$CACHE/root

require_host_tools() {
	local missing=()
	command -v mmdebstrap >/dev/null || missing+=(mmdebstrap)
	command -v bwrap >/dev/null || missing+=(bubblewrap)
	command -v python3 >/dev/null || missing+=(python3)
	((EUID == 0)) || command -v newuidmap >/dev/null || missing+=(uidmap)
	((${#missing[@]} == 0)) || die "host tools are missing; run: sudo apt install ${missing[*]}"
	as_root true || die "cannot enter a user namespace: $(id -un) needs a range in" \
		"/etc/subuid and /etc/subgid, and the kernel must allow unprivileged user namespaces"
}

# Run a command as root, or as root of a user namespace. Packages own files
# under several ids, so the user's subordinate ids are mapped as well.
as_root() {
	if ((EUID == 0)); then
		"$@"
	else
		unshare --map-auto --map-root-user "$@"
	fi
}

# sandbox BWRAP_OPTION... COMMAND...: what all ways into the root have in common.
sandbox() {
	local name options=()
	for name in TERM {http,https,no}_proxy {HTTP,HTTPS,NO}_PROXY PIP_INDEX_URL; do
		[[ -z ${!name:-} ]] || options+=(--setenv "$name" "${!name}")
	done
	as_root bwrap --die-with-parent --unshare-pid --clearenv "${options[@]}" \
		--setenv PATH /usr/sbin:/usr/bin:/cache/venv/bin --setenv LANG C.UTF-8 \
		--setenv HOME /tmp --setenv TMPDIR /tmp "$@"
}

# in_root [BWRAP_OPTION...] COMMAND...: run COMMAND with the root read-only, the
# checkout at /src and the cache at /cache. Fixed paths keep builds valid when
# either moves, and keep odd characters away from Kbuild.
in_root() {
	local path mounts=()
	for path in usr etc var; do
		mounts+=(--ro-bind "$ROOT/$path" "/$path")
	done
	for path in bin sbin lib lib64; do
		mounts+=(--symlink "usr/$path" "/$path")
	done
	for path in /etc/hosts /etc/resolv.conf /etc/ssl/certs/ca-certificates.crt; do
		mounts+=(--ro-bind-try "$path" "$path")
	done
	[[ " $* " == *" --chdir "* ]] || mounts+=(--chdir /src)
	sandbox "${mounts[@]}" --dev /dev --proc /proc --tmpfs /tmp \
		--bind "$CACHE" /cache --bind "$CHECKOUT" /src \
		--setenv CARGO_HOME /cache/cargo --setenv PIP_CERT /etc/ssl/certs/ca-certificates.crt "$@"
}

# mirror DIRECTORY PATH...: make DIRECTORY, in the cache, a copy of these paths of
# the checkout without build products. A file gets a new time exactly when its
# contents change, so make and cargo cannot be misled by the checkout's times.
mirror() {
	mkdir -p "$1"
	in_root rsync --recursive --links --perms --checksum --delete --relative --ignore-missing-args \
		--exclude=.git --exclude-from=.gitignore "${@:2}" "$(inside "$1")/"
}

# Run a command that changes the root. The caller holds the lock "root".
change_root() (
	cd / || exit
	# A sandbox that starts meanwhile mounts on these, so they must never be missing.
	for file in /etc/hosts /etc/resolv.conf; do
		cmp -s "$file" "$ROOT$file" && continue
		cp -L "$file" "$ROOT$file.new"
		mv "$ROOT$file.new" "$ROOT$file"
	done
	sandbox --bind "$ROOT" / --dev /dev --proc /proc --perms 1777 --tmpfs /tmp \
		--bind "$CACHE" /cache --cap-add ALL \
		--setenv DEBIAN_FRONTEND noninteractive "$@"
)

bootstrap_root() {
	[[ ! -d $ROOT ]] || return 0
	say "creating a Debian $SUITE build root in $ROOT"
	as_root rm -rf "$ROOT.new"
	logged "$CACHE/logs/bootstrap" as_root mmdebstrap --mode=unshare --variant=apt "$SUITE" "$ROOT.new"
	configure_root "$ROOT.new"
	mv "$ROOT.new" "$ROOT"
}

configure_root() {
	sed -n "1s/ $SUITE / $SUITE-backports /p" "$1/etc/apt/sources.list" \
		>"$1/etc/apt/sources.list.d/backports.list"
	printf '#!/bin/sh\nexit 101\n' >"$1/usr/sbin/policy-rc.d"
	chmod +x "$1/usr/sbin/policy-rc.d"
	printf '%s\n' force-unsafe-io 'path-exclude=/usr/share/doc/*' 'path-exclude=/usr/share/locale/*' \
		>"$1/etc/dpkg/dpkg.cfg.d/larder"
	printf '%s\n' 'APT::Install-Recommends "false";' 'APT::Sandbox::User "root";' \
		'Acquire::Retries "3";' >"$1/etc/apt/apt.conf.d/larder"
	mkdir "$1/cache"
}

# Print those of the named packages that have not been installed yet.
missing_packages() {
	printf '%s\n' "$@" | grep -vxFf <(cat "$ROOT/.packages" 2>/dev/null) || true
}

# A name that starts with "unpack:" gets its programs and its dependencies, but is not installed.
install_packages() {
	local missing
	mapfile -t missing < <(missing_packages "$@")
	((${#missing[@]})) || return 0
	say "installing ${#missing[@]} packages in the build root"
	# The first two commands finish an interrupted run. Nothing is upgraded
	# needlessly, as a new compiler would not match the kernels already built.
	# shellcheck disable=SC2016
	logged "$CACHE/logs/packages" change_root --chdir /tmp sh -ec '
		dpkg --configure -a || true
		apt-get update
		apt-get -y --fix-broken install
		apt-get -y --no-upgrade --no-remove install $(printf "%s\n" "$@" | grep -v ^unpack:)
		for name in $(printf "%s\n" "$@" | sed -n "s/^unpack://p"); do
			apt-get download "$name"
			apt-get -y --no-upgrade --no-remove satisfy "$(dpkg-deb --field "$name"_*.deb Depends)"
			dpkg-deb --fsys-tarfile "$name"_*.deb | tar -x -C / --keep-directory-symlink ./usr
		done
		apt-get clean' sh "${missing[@]}"
	printf '%s\n' "${missing[@]}" >>"$ROOT/.packages"
}

# ensure_root [LIST...]: make the root, with the packages of config/LIST.packages.
# By default those are build and test.
ensure_root() {
	local list packages=()
	(($#)) || set -- build test
	for list; do
		mapfile -t -O "${#packages[@]}" packages < <(entries "$TESTING/config/$list.packages")
	done
	require_host_tools
	[[ -d $ROOT ]] || locked root bootstrap_root
	[[ -z $(missing_packages "${packages[@]}") ]] || locked root install_packages "${packages[@]}"
}
