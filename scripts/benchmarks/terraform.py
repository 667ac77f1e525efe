"""Creating and planning 1,000 ConfigMaps, beside Terraform."""

import json
import subprocess
import sys
from pathlib import Path

from .bench import Bench
from .fixtures import COUNT, clear, config_maps
from .objects import prepare, time_creation

NAMESPACE, TERRAFORM = "terraform", "terraform -chdir=terraform"
SCRIPTS = Path(__file__).resolve().parents[1]
PEERS = SCRIPTS.parent / ".tools/peers"


def install_terraform() -> None:
    if not (PEERS / "bin/terraform").exists():
        python = PEERS.parent / "venv/bin/python"
        command: list[Path | str] = [python, SCRIPTS / "install_tools.py", PEERS.parent, "peers"]
        subprocess.run(command, stdout=sys.stderr, check=True)


def write_module(bench: Bench) -> None:
    resources = {
        each["metadata"]["name"]: {"metadata": each["metadata"], "data": each["data"]}
        for each in config_maps(NAMESPACE, "old")
    }
    module = {
        "provider": {"kubernetes": {"config_path": bench.environment["KUBECONFIG"]}},
        "resource": {"kubernetes_config_map_v1": resources},
    }
    Path("terraform").mkdir()
    Path("terraform/main.tf.json").write_text(json.dumps(module))
    bench.run(f"{TERRAFORM} init -plugin-dir='{PEERS}/plugins'")


def measure(bench: Bench) -> None:
    install_terraform()
    prepare(bench, NAMESPACE)
    write_module(bench)
    for _ in range(bench.runs):
        time_creation(bench, NAMESPACE)
        clear(bench, NAMESPACE)
        bench.time("terraform apply", f"{TERRAFORM} apply -auto-approve", says=f"{COUNT} added")
        bench.time("terraform plan", f"{TERRAFORM} plan -detailed-exitcode")
        clear(bench, NAMESPACE)
        Path("terraform/terraform.tfstate").unlink()
    bench.ratio("plan, no change", "terraform plan")
    bench.ratio("apply, creating", "terraform apply")
