# SPDX-License-Identifier: GPL-2.0
"""Servers that run in user space. Each keeps its state in one directory, and so across a reboot."""

import subprocess
from abc import ABC, abstractmethod
from pathlib import Path

from .servers import SMB_PORT, is_listening
from .system import mount, run, unmount, wait_for


def network_bytes() -> int:
    """All that servers and clients have sent each other, with the protocols' overhead."""
    return int(Path("/sys/class/net/lo/statistics/rx_bytes").read_text())


def _spawn(*command: object) -> None:
    with open("/run/peers.log", "ab") as log:
        subprocess.Popen([str(word) for word in command], stdout=log, stderr=log)


class Peer(ABC):
    def __init__(self, directory: Path) -> None:
        self.dir = directory
        self.files = directory / "files"
        self.is_new = not directory.exists()
        self.files.mkdir(parents=True, exist_ok=True)
        self.start()

    @abstractmethod
    def start(self) -> None:
        """Returns once it can be mounted."""

    @abstractmethod
    def mount(self, path: Path) -> None:
        """Mount its files with the cache turned on."""

    @abstractmethod
    def put(self, name: str, contents: bytes) -> None:
        """Write a file in place, as another client."""


class Samba(Peer):
    """It grants leases. The share `links` holds only a DFS referral to the share `files`."""

    def start(self) -> None:
        links = self.dir / "links"
        if self.is_new:
            links.mkdir()
            (links / "elsewhere").symlink_to("msdfs:127.0.0.1\\files")
        Path("/run/samba").mkdir(exist_ok=True)
        Path("/etc/samba/smb.conf").write_text(
            "[global]\nsmb2 leases = yes\nload printers = no\ndisable netbios = yes\n"
            f"[files]\npath = {self.files}\nread only = no\n"
            f"[links]\npath = {links}\nmsdfs root = yes\n"
        )
        run("smbpasswd", "-s", "-a", "root", stdin="secret\nsecret\n")
        _spawn("smbd", "--foreground", "--no-process-group")
        wait_for(lambda: is_listening(SMB_PORT), "Samba to listen")

    def mount(self, path: Path, share: str = "files") -> None:
        mount("cifs", f"//127.0.0.1/{share}", path, "user=root,password=secret,fsc")

    def put(self, name: str, contents: bytes) -> None:
        Path("/tmp/upload").write_bytes(contents)
        run("smbclient", "//127.0.0.1/files", "-U", "root%secret", "-c", f"put /tmp/upload {name}")


class SambaReferral(Samba):
    def mount(self, path: Path, share: str = "links/elsewhere") -> None:
        super().mount(path, share)


class Ganesha(Peer):
    def start(self) -> None:
        Path("/run/ganesha").mkdir(exist_ok=True)
        Path("/run/ganesha.conf").write_text(
            "NFS_CORE_PARAM { Protocols = 4; Enable_NLM = false; Enable_RQUOTA = false; }\n"
            "NFSV4 { Graceless = true; }\n"
            f"EXPORT {{ Export_Id = 1; Path = {self.files}; Pseudo = /files; Access_Type = RW;\n"
            "Squash = No_Root_Squash; SecType = sys; FSAL { Name = VFS; } }\n"
        )
        _spawn("ganesha.nfsd", "-F", "-f", "/run/ganesha.conf", "-L", "/run/ganesha.log")
        wait_for(lambda: is_listening(2049), "Ganesha to listen")

    def mount(self, path: Path) -> None:
        mount("nfs", "127.0.0.1:/files", path, "vers=4.2,fsc")

    def put(self, name: str, contents: bytes) -> None:
        other = Path("/mnt/other-client")
        mount("nfs", "127.0.0.1:/files", other, "vers=4.0")
        (other / name).write_bytes(contents)
        unmount(other)
