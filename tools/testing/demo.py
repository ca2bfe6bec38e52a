# SPDX-License-Identifier: GPL-2.0
"""`make demo`: read part of the kernel's source over NFS, cold and then warm."""

import hashlib
import sys
import time
from pathlib import Path

from harness import Guest, MiB, Share, run

SOURCE = Path("/usr/src/linux/fs")


def fingerprint(top: Path, names: list[Path]) -> bytes:
    digest = hashlib.md5()
    for name in names:
        digest.update((top / name).read_bytes())
    return digest.digest()


def timed_read(label: str, share: Share, names: list[Path], expected: bytes) -> int:
    started = time.monotonic()
    with share.traffic() as traffic:
        correct = fingerprint(share.path, names) == expected
    print(f"  {label:<30}{time.monotonic() - started:>7.1f} s{traffic.bytes:>20,}")
    if not correct:
        sys.exit("The files read through the mount differ from the server's.")
    return traffic.bytes


def main() -> None:
    guest = Guest()
    names = sorted(file.relative_to(SOURCE) for file in SOURCE.rglob("*") if file.is_file())
    size = sum((SOURCE / name).stat().st_size for name in names)
    print(f"Exporting the kernel's fs/ directory: {len(names):,} files, {size / MiB:.0f} MiB.")
    run("cp", "-rT", SOURCE, guest.nfs.dir)
    run("sync")
    expected = fingerprint(SOURCE, names)

    print(f"# modprobe larder dir={guest.cache.dir} settle=0")
    print("  (by default, a file is not stored until 35 s after its last change)")
    guest.cache.load()
    print("# mount -t nfs -o vers=3,fsc ...")
    share = guest.share("nfs3")

    print(f"\n  {'Reading every file':<30}{'time':>9}{'bytes from server':>20}")
    timed_read("cold cache", share, names, expected)
    share.remount()
    guest.cache.settle()
    sent = timed_read("warm, after a remount", share, names, expected)
    share.unmount()
    guest.cache.reload()
    share.mount()
    sent += timed_read("warm, after reloading Larder", share, names, expected)

    print("\nEach pass read the server's exact bytes. The server is on the same virtual machine.")
    if sent:
        sys.exit("The warm passes should have needed no data from the server.")


if __name__ == "__main__":
    main()
