#!/usr/bin/env bash
# Trains on whole GPU nodes. Five minutes before the time limit it saves, and goes back into the queue.
# The signal has no `B:`, so it goes to the tasks. Given to srun, it would kill them outright.
#SBATCH --signal=TERM@300
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --job-name=ifr
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0

if [[ $# -eq 0 || ! $SLURM_JOB_ID ]]; then
  echo "usage: sbatch --nodes N --gpus-per-node G --time T $0 CONFIG --data DATA --out RUN [key=value ...]" >&2
  exit 2
fi

nodes=$(scontrol show hostnames "$SLURM_JOB_NODELIST") || exit
export IFR_COORDINATOR=${nodes%%$'\n'*}:$((20000 + SLURM_JOB_ID % 10000)) IFR_HOSTS=$SLURM_JOB_NUM_NODES

trap : TERM # if this shell ended first, the job would end with it
# shellcheck disable=SC2016 # each task expands its own number
srun --ntasks="$IFR_HOSTS" --ntasks-per-node=1 --cpu-bind=none --kill-on-bad-exit=0 --wait=0 --export=ALL \
  bash -c 'IFR_HOST=$SLURM_PROCID exec ifr train "$@"' ifr "$@"
status=$?

# scancel also ends in 143, but its job is no longer running.
if [[ $status -eq 143 && $(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T) == RUNNING ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
