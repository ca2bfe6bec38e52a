# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The stages of a machine that mounts an image with the manual's line for fstab.

TREE=/srv/export/env

prepare_image() {
	local number
	prepare vers=3,nolock,fsc,nofail
	mkdir -p /mnt/data /opt/env "$TREE/small"
	sed -i 's|/mnt/nfs|/mnt/data|' /etc/fstab
	cat /root/image.fstab >>/etc/fstab
	mv /srv/export/file "$TREE"
	for number in {1..50}; do
		head -c $((number * 997)) /dev/urandom >"$TREE/small/$number"
	done
}

# tree_costs LEAST MOST: the mounted image has the tree's bytes, at that cost to the server.
tree_costs() {
	local before sent
	before=$(server_bytes)
	echo 3 >/proc/sys/vm/drop_caches
	diff -r "$TREE" /opt/env || return
	sent=$(($(server_bytes) - before))
	(($1 <= sent && sent <= $2)) || { echo "the server sent $sent bytes, and not $1 to $2" && return 1; }
}

check_image_mount() {
	check "the image is mounted from its release's file, and confined" \
		says '^/mnt/data/env.img.1 +erofs +ro,nosuid,nodev' findmnt -no SOURCE,FSTYPE,OPTIONS /opt/env
	larderctl volume list >/dev/null
	check "the cache runs" stat_is state running
}

# The image is packed here, as the files of a new disk have no real change time.
pack() {
	check "the boot goes on without the image" eventually systemctl --quiet is-failed opt-env.mount
	check "a tree is packed" larderctl image pack "$TREE" "$TREE.img"
	# The client remembers that there was no such file.
	systemctl restart mnt-data.mount
	systemctl start opt-env.mount
	check_image_mount
	# The mount has read some of it ahead.
	check "a cold read comes from the server" tree_costs $((SIZE / 2)) "$(stat -Lc %s "$TREE.img")"
	check "and is stored" eventually says ' 100.0% cached' larderctl status
}

image() {
	check "the image is mounted at boot" eventually systemctl --quiet is-active opt-env.mount
	check "after the share" in_order 0 "Mounted mnt-data.mount" "Mounting opt-env.mount"
	check_image_mount
	check "after the reboot the server sends nothing" tree_costs 0 0
	check "doctor finds no problem" says "Found 0 problems" larderctl doctor /opt/env/file

	systemctl stop larder
	check "without the cache it sends the data" tree_costs "$SIZE" "$(stat -Lc %s "$TREE.img")"
	systemctl start larder
	larderctl volume list >/dev/null
	check "the mounted image gets hits again" tree_costs 0 0
}
