# SPDX-License-Identifier: GPL-2.0
"""Ordinary users, and a server that does not trust root."""

import os
from pathlib import Path

from harness import Guest, Share, run

TEAM = 4000
UIDS = {"alice": 4001, "bob": 4002}


def account(name: str) -> tuple[str, ...]:
    """Make a member of the team, and return the words that run a command as them."""
    uid, home = UIDS[name], Path("/mnt/home", name)
    if f"\n{name}:" not in Path("/etc/passwd").read_text():
        run("groupadd", "--force", "--gid", TEAM, "team")
        run("useradd", "--uid", uid, "--user-group", "--groups", "team", "--home-dir", home, name)
    home.mkdir(parents=True, exist_ok=True)
    os.chown(home, uid, -1)
    return ("setpriv", f"--reuid={uid}", f"--regid={name}", "--init-groups", "env", f"HOME={home}")


def squashing_share(g: Guest, protocol: str) -> Share:
    run("exportfs", "-o", "rw,root_squash,no_subtree_check,insecure,fsid=0", f"*:{g.nfs.dir}")
    return g.share(protocol)
