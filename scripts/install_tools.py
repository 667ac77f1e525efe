"""Installs the lab's pinned programs from conda-forge into the folder given as the argument."""

import asyncio
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve

# Two prefixes, because both majors of Helm install as bin/helm.
PREFIXES: dict[str, list[str]] = {
    "cluster": [
        "kubernetes-server==1.34.3",
        "kubernetes-client==1.34.3",
        "etcd==3.4.16",
        "kubernetes-helm==4.2.0",
    ],
    "helm3": ["kubernetes-helm==3.19.0"],
}


async def main(tools: Path) -> None:
    for name, specs in PREFIXES.items():
        records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
        await install(records, tools / name, cache_dir=tools / "cache", show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
