#!/usr/bin/env bash
# A shard for each task, and then the merge. From a folder that every node shares:
#   sbatch --ntasks 4 --ntasks-per-node 1 deploy/slurm.sh URL --rate 400 --duration 2m
#SBATCH --job-name tokentime
set -euo pipefail

export FOLDER=tokentime-runs/job-$SLURM_JOB_ID START=$(($(date +%s) + ${START_IN:-30}))
# shellcheck disable=SC2016 # Each task fills in its own number.
shard='exec tokentime run "$@" --seed "$SLURM_JOB_ID" --start-at "$START" \
    --shard "$SLURM_PROCID/$SLURM_NTASKS" --out "$FOLDER/shard-$SLURM_PROCID" > /dev/null'

# The merge names any shard that failed.
srun --kill-on-bad-exit=0 bash -c "$shard" tokentime "$@" || true
tokentime merge "$FOLDER"/shard-* --out "$FOLDER/merged"
