#!/usr/bin/env bash
# Runs a job file on one node, with no cluster: sbatch deploy/run_job.sbatch JOB.yaml RUN
# If Slurm requeues it, or it is submitted again after its wall time, it goes on from its finished parts.
#SBATCH --job-name=cohortrisk
#SBATCH --cpus-per-task=16
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail
exec cohortrisk submit "$1" --out "$2" --threads "${SLURM_CPUS_PER_TASK:-1}"
