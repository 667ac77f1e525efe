"""Installs the lab's pinned programs from conda-forge into the folder given first.

Further arguments choose the prefixes, in place of those that the tests need.
"""

import asyncio
import os
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve

# Helm 3 has a prefix of its own, because both majors install as bin/helm.
PREFIXES: dict[str, list[str]] = {
    "cluster": [
        "kubernetes-server==1.34.3",
        "kubernetes-client==1.34.3",
        "etcd==3.4.16",
        "kubernetes-helm==4.2.0",
    ],
    "helm3": ["kubernetes-helm==3.19.0"],
    "pipeline": ["seaweedfs==4.18", "actionlint==1.7.12", "jq==1.8.2"],
    "peers": ["terraform==1.15.5", "terraform-provider-kubernetes==3.1.0"],
}


async def main(tools: Path, names: list[str]) -> None:
    for name in names:
        specs = PREFIXES[name]
        records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
        await install(records, tools / name, cache_dir=tools / "cache", show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), sys.argv[2:] or ["cluster", "helm3", "pipeline"]))
    # All is installed. Rattler's threads may still call into Python, which crashes its shutdown.
    os._exit(0)
