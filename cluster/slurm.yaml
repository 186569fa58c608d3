# yaml-language-server: $schema=../schemas/profile.schema.json
# Workers are Slurm jobs that come and go with the work. Needs the `slurm` extra.
kind: slurm
workers: 100
min_workers: 0
workers_per_job: 4
memory: 16GB
walltime: "04:00:00"
# partition: normal
# account: my-project
# prologue: [module load python]
# Where login nodes forbid long processes, run the scheduler as a job too:
# scheduler_walltime: "2-00:00:00"
