"""This module runs the programs of Slurm and Kubernetes."""

import shutil
import subprocess

from cohortrisk.core.errors import InputError


def require_program(name: str) -> None:
    if shutil.which(name) is None:
        raise InputError(f"{name} is not on the PATH. Start this cluster from a machine that has it.")


def run_program(*command: str) -> str:
    require_program(command[0])
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise InputError(f"{command[0]} failed: {' '.join(result.stderr.split())}")
    return result.stdout.strip()
