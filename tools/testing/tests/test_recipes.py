# SPDX-License-Identifier: GPL-2.0
"""The scripts in Documentation/recipes.rst, run as they stand there."""

import os
import re
import subprocess
import textwrap
from pathlib import Path

from harness import MiB, Share, run, test
from harness.system import mount, unmount
from tests.larderctl import start
from tests.test_reexport import CONNECT, ORIGIN, PROXY
from tests.workload import FileSet

PAGE = Path("/src/Documentation/recipes.rst")
PATH = f"/tmp/bin:{os.environ['PATH']}"


def install(name, text):
    path = Path("/tmp/bin", name)
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def recipe(name):
    """The script whose second line ends with this name."""
    (block,) = re.findall(rf"^  #!.*\n  # \S*{name}\n(?:  .*\n|\n)+", PAGE.read_text(), re.M)
    return install(name, textwrap.dedent(block))


def prepare_machine(g):
    """Start the cache, name the server, and let recipes change the machine for one test."""
    start(g)
    run(f"""
        cp -a /etc /tmp/etc && mount --bind /tmp/etc /etc
        printf '127.0.0.1 server\n{ORIGIN} origin\n' >>/etc/hosts
        mount -t tmpfs none /usr/local/bin && ln -s "$(command -v larderctl)" /usr/local/bin
        mount -t tmpfs none /srv
    """)


def files_under(g, path, name):
    """Files in /data/NAME on the server, read through a mount of /data at path."""
    (g.nfs.dir / "data").mkdir(exist_ok=True)
    files = FileSet(Share(g.nfs, "nfs4.2", path, True, ""), f"data/{name}", 3, MiB).create()
    files.path = lambda index: path / name / str(index)
    return files


@test()
def the_slurm_prolog_warms_what_its_user_may_read(g):
    def prolog(directory):
        variables = [f"SLURM_JOB_WORK_DIR={directory}", "SLURM_JOB_UID=1", "SLURM_JOB_GID=1"]
        return run("env", "-i", *variables, recipe("larder"))

    prepare_machine(g)
    share = g.share("nfs3")
    own, secret = (FileSet(share, name, 2, MiB).create() for name in ("my job", "secret"))
    names = [own.path(0), own.path(1), secret.path(0)]
    share.put("my job/larder.list", "".join(f"{name}\n" for name in names).encode())
    run(f"cd {share.server.dir}; chown -R 1:1 'my job'; chmod 700 'my job' secret")

    assert prolog("/tmp").stdout == ""
    assert "Permission denied" in prolog(share.path / "my job").stderr
    assert own.read() == 0
    assert secret.read() == secret.bytes


@test()
def a_kubernetes_node_is_labelled_once_it_has_the_data(g):
    prepare_machine(g)
    install("kubectl", '#!/bin/sh\necho "$@" >>/tmp/kubectl\n')
    node = ("env", f"PATH={PATH}", recipe("larder-node"))
    (g.nfs.dir / "data").mkdir()
    assert run(*node, check=False).returncode != 0
    assert not Path("/tmp/kubectl").exists()

    pod = Path("/mnt/pod")
    files = files_under(g, pod, "models")
    run("umount /mnt/data")
    for _ in range(2):
        run(*node)
    label = "label --overwrite node guest larder/models=cached\n"
    assert Path("/tmp/kubectl").read_text() == 2 * label
    options = re.search(r"mountOptions: \[(.*)\]", PAGE.read_text())[1].replace(" ", "")
    mount("nfs", "server:/data", pod, options)
    assert files.read() == 0


# What nfs-kernel-server would have started, in namespaces apart from the origin's nfsd.
SERVE = """
    mount -t tmpfs run /run && mkdir /run/rpcbind
    mount -t tmpfs state /var/lib/nfs && touch /var/lib/nfs/{etab,rmtab}
    mount -t nfsd nfsd /proc/fs/nfsd
    trap 'rpc.nfsd 0; exportfs -ua; exportfs -f; umount /srv/data' EXIT
    rpcbind -w && rpc.mountd && rpc.nfsd -N 4 4
    "$0" >&2
    echo serving
    read -r || true
"""


@test()
def the_proxy_serves_its_clients_without_the_origin(g):
    prepare_machine(g)
    client = Path("/mnt/client")
    files = files_under(g, client, "toolchain")
    run(CONNECT)
    command = "nsenter --net=/run/netns/proxy unshare --mount --pid --fork bash -ec".split()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, SERVE, recipe("larder-proxy")], **pipes) as proxy:
        assert proxy.stdout.readline() == b"serving\n"
        run("sync; echo 1 >/proc/sys/vm/drop_caches")
        mount("nfs", f"{PROXY}:/srv/data", client, "vers=3,nolock")
        try:
            assert files.local_share(g.cache) == 1
        finally:
            unmount(client)
    assert proxy.returncode == 0
