# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Pieces of QEMU's command line, collected in the array QEMU.

QEMU_DEFAULTS=(-nodefaults -no-user-config -display none -nic none -no-reboot)
QEMU=(qemu-system-x86_64 -machine 'q35,sata=off,smbus=off' "${QEMU_DEFAULTS[@]}")

# Told that "rep movsb" is fast, the guest would copy a byte at a time, three times slower.
EMULATED_CPU=max,erms=off,fsrm=off,fsrs=off,fsrc=off,fzrm=off,la57=off

# /dev/kvm can exist and still hang the guest, so it must first take a kernel as
# far as its panic for want of a root disk. The answer holds until the host reboots.
kvm_works() {
	local answer=$CACHE/kvm host_boot boot verdict=no
	[[ -r /dev/kvm && -w /dev/kvm ]] || return 1
	host_boot=$(</proc/sys/kernel/random/boot_id)
	if ! grep -qs "^$host_boot " "$answer"; then
		mapfile -t boot < <(boot_arguments "$1")
		if in_root --dev-bind /dev/kvm /dev/kvm timeout -s KILL 8 qemu-system-x86_64 -nodefaults \
			-display none -no-reboot -accel kvm -cpu host -m 1G "${boot[@]}" \
			-append panic=-1 </dev/null &>/dev/null; then
			verdict=yes
		fi
		echo "$host_boot $verdict" >"$answer"
	fi
	stamp_is "$answer" "$host_boot yes"
}

# An emulated guest reads the host's time stamp counter. On a busy host it can misjudge
# the rate badly, and its clock then races or crawls, so the rate is measured out here.
tsc_khz() {
	local answer=$CACHE/tsc host_boot khz
	host_boot=$(</proc/sys/kernel/random/boot_id)
	if ! grep -qs "^$host_boot " "$answer"; then
		khz=$(in_root sh -c 'cc -o /tmp/tsc-khz tools/testing/host/tsc-khz.c && /tmp/tsc-khz')
		echo "$host_boot $khz" >"$answer"
	fi
	cut -d' ' -f2 "$answer"
}

# add_processor KERNEL: it also adds to the caller's command_line, which is the kernel's,
# and to its mounts, which are the sandbox's.
add_processor() {
	if locked kvm kvm_works "$1"; then
		QEMU+=(-accel kvm -cpu host)
		mounts+=(--dev-bind /dev/kvm /dev/kvm)
	else
		QEMU+=(-accel tcg -cpu "$EMULATED_CPU")
		command_line+=" tsc_early_khz=$(locked tsc tsc_khz)"
	fi
}

# add_disk FILE SERIAL [SETTING...]: FILE is a path in the sandbox, and a setting
# is iops=N, bps=N, sector=N or readonly. Disks are named in the order added.
add_disk() {
	local setting
	local drive=file=$1,id=$2,if=none,format=raw,cache=unsafe,discard=unmap
	local device=virtio-blk-pci,drive=$2,serial=$2
	for setting in "${@:3}"; do
		if [[ $setting =~ ^(iops|bps)=([0-9]+[KMG]?)$ ]]; then
			drive+=,throttling.${BASH_REMATCH[1]}-total=$(numfmt --from=iec "${BASH_REMATCH[2]}")
		elif [[ $setting =~ ^sector=(512|4096)$ ]]; then
			device+=,logical_block_size=${BASH_REMATCH[1]},physical_block_size=${BASH_REMATCH[1]}
		elif [[ $setting == readonly ]]; then
			drive+=,readonly=on
		else
			die "bad disk setting '$setting': use iops=N, bps=N, sector=512 or sector=4096"
		fi
	done
	QEMU+=(-drive "$drive" -device "$device")
}

# add_port NAME FILE: what the guest writes to the port NAME is appended to FILE.
add_port() {
	QEMU+=(-chardev "file,id=$1,path=$2,append=on" -device "virtserialport,chardev=$1,name=$1")
}

# add_share DIRECTORY TAG
add_share() {
	QEMU+=(-virtfs "local,path=$1,mount_tag=$2,id=share${#QEMU[@]},security_model=none,multidevs=remap")
}
