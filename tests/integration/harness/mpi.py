"""Launches MPI jobs on a site."""

import shlex
from pathlib import Path
from typing import Mapping

from .lab import Lab
from .process import Result, Word
from .site import Site

# Debian 13's takes itself for an MPI job unless its input is a terminal.
UCX_PERFTEST = ["sh", "-c", 'exec ucx_perftest "$@" </dev/ptmx', "sh"]
UCX_ON_VERBS = {"UCX_TLS": "rc_verbs,ud_verbs,self", "UCX_NET_DEVICES": "uroce0:1"}
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}

_OPEN_MPI = "mpirun.openmpi --oversubscribe --mca btl self"
STACKS = {
    "openmpi_ucx": f"{_OPEN_MPI} --mca pml ucx --mca osc ucx",
    "openmpi_libfabric": f"{_OPEN_MPI} --mca pml cm --mca mtl ofi --mca osc pt2pt "
                         "--mca mtl_ofi_provider_include verbs;ofi_rxm",
    "mpich": "mpirun.mpich",
}


def write_ssh(folder: Path, site: Site) -> Path:
    """Writes a stand-in for ssh, which runs its command on the site's second host."""
    script = folder / "ssh"
    script.write_text(f"""#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
shift
exec nsenter --net=/proc/{site.client.host.pid}/ns/net unshare --uts \\
    sh -c 'hostname second && exec sh -c "$0"' "$*"
""")
    script.chmod(0o755)
    return script


class Job:
    def __init__(self, lab: Lab, site: Site, stack: str) -> None:
        self._site = site
        self._is_mpich = stack == "mpich"
        self._launcher = shlex.split(STACKS[stack])
        self._folder = lab.folder
        library = "mpich" if self._is_mpich else "ompi-c"
        self._program = lab.built(f"bin/applications/mpi_checks_{library}")

    def run(self, ranks: int, largest: int, timeout: float, env: Mapping[str, str] = {}) -> Result:
        """On one host the ranks inherit the device from mpirun. On two, each has its own run."""
        server = self._site.server
        launch: list[Word] = [*self._launcher, "-n", ranks]
        env = {**UCX_ON_VERBS, **AS_ROOT, **env}
        if not self._site.has_wire:
            return server.run(*launch, self._program, largest, env=env, timeout=timeout)
        rank: list[Word] = ["uroce", "run", "--name", server.name, "--", self._program, largest]
        return server.host.run(*launch, *self._over_two_hosts(ranks // 2), *rank, env=env,
                               timeout=timeout)

    def _over_two_hosts(self, slots: int) -> list[Word]:
        ssh = write_ssh(self._folder, self._site)
        hosts = f"{self._site.address}:{slots},{self._site.client_address}:{slots}"
        if self._is_mpich:
            return ["-hosts", hosts, "-launcher-exec", ssh, "-localhost", self._site.address]
        # Both hosts are this machine, so binding would put their ranks on the same core.
        return ["--host", hosts, "--mca", "plm_rsh_agent", ssh, "--bind-to", "none"]
