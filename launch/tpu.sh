#!/usr/bin/env bash
# Trains on a spot TPU pod until the run is finished, and makes the pod again whenever it is preempted.
# shellcheck disable=SC2329 # functions are called by `on_workers` and by traps

readonly ATTEMPTS=5 # on one pod

fail() {
  echo "$2" >&2
  exit "$1"
}

[[ $# -gt 5 && $1 =~ ^[a-zA-Z][-_a-zA-Z0-9]*$ ]] ||
  fail 2 "usage: $0 NAME ZONE TYPE VERSION PACKAGE CONFIG --data gs://DATA --out gs://RUN [key=value ...]"
name=$1 zone=$2 type=$3 version=$4 package=$5
shift 5
[[ ! $type =~ ^(tpu|v)([7-9]|[1-9][0-9]) ]] ||
  fail 2 "The Cloud TPU API has no $type. Create it in Compute Engine or GKE, and run 'ifr train --cluster' on each host."
[[ $package == *://* || ($package == *.whl && -f $package) ]] ||
  fail 2 "$package is neither a wheel nor an address such as git+https://... In a clone, run: pip wheel --no-deps ."
[[ " $*" == *" --out"[\ =]gs://* ]] || fail 2 "--out must be on gs://, because a preempted pod's disks are lost."
project=$(gcloud config get project) # read once, so that a later change of project cannot redirect `delete`
[[ $project ]] || fail 2 "gcloud has no project. Run: gcloud config set project PROJECT"

uploads=() # to each worker's home folder
if [[ $package != *://* ]]; then uploads+=("$package") && package=../${package##*/}; fi
if [[ -f $1 && $1 == *.y*ml ]]; then uploads+=("$1") && set -- "../${1##*/}" "${@:2}"; fi

# These run on each worker, in ~/ifr.

take_turn() { # gcloud repeats a command whose connection drops, while the first may still be running
  exec 9>>pid
  flock --nonblock 9 || { echo "Waiting for an earlier job on this pod." >&2 && flock 9; }
  : >pid
}

install_package() { # uv brings a newer Python than the pod's
  take_turn
  rm -f refused
  [[ -x tools/bin/uv ]] || python3 -m pip install --quiet --target tools uv || return
  tools/bin/uv venv --quiet --allow-existing --python 3.12 venv &&
    tools/bin/uv pip install --quiet --python venv --reinstall-package ifr_jax "ifr_jax[tpu,gcs] @ $1"
}

train() {
  take_turn
  venv/bin/ifr train --cluster "$@" &
  echo $! >pid
  wait $!
  local status=$?
  ((status != 2)) || touch refused
  return "$status"
}

report_refusal() { [[ ! -e refused ]] || return 2; }

save_and_stop() { pkill -TERM --pidfile pid --logpidfile 2>/dev/null || true; } # only while the file is locked

# These run here.

tpu() { gcloud compute tpus tpu-vm "$@" --project="$project" --zone="$zone" --quiet; }

on_workers() { # without keep-alives, ssh would wait for ever for a worker that has vanished
  tpu ssh "$name" --worker=all --ssh-flag=-oServerAliveInterval=30 --ssh-flag=-oConnectTimeout=20 \
    --command="$(declare -f take_turn "$1"); mkdir -p ifr && cd ifr && $(printf '%q ' "$@")"
}

attempt() { # 0 if finished, 2 if refused, and 1 if it is worth another
  ((${#uploads[@]} == 0)) || tpu scp "${uploads[@]}" "$name:" --worker=all || return 1
  on_workers install_package "$package" || return 1
  set -m # out of Ctrl-C's reach, so that it lasts until the checkpoint is saved
  on_workers train "$@" </dev/null &
  set +m
  wait $!
  local status=$?
  ((status == 0 || status == 2)) && return "$status"
  # gcloud gives the status of the first worker that failed, so that a crash can hide its cause on another.
  on_workers report_refusal
  (($? == 2)) && return 2
  return 1
}

stop() { # closing the connection would leave the workers training
  while [[ $(jobs -pr) ]]; do
    on_workers save_and_stop
    sleep 5
  done
  exit 143
}

remind() {
  echo "A pod costs money until you run: gcloud compute tpus tpu-vm delete $name --project=$project --zone=$zone" >&2
}

trap stop TERM INT HUP
trap remind EXIT
attempts=0 has_existed=
while :; do
  state=$(tpu describe "$name" --format='value(state)' 2>/dev/null)
  case $state in
    READY)
      has_existed=1
      ((attempts++ < ATTEMPTS)) || fail 1 "Training failed $ATTEMPTS times on $name."
      attempt "$@"
      status=$?
      ((status == 1)) || exit "$status"
      ;;
    PREEMPTED | TERMINATED) # neither can be started again
      has_existed=1
      tpu delete "$name" && continue
      ;;
    "") # absent, or out of reach, in which case creating it fails and does no harm
      tpu create "$name" --accelerator-type="$type" --version="$version" --spot && attempts=0 has_existed=1 && continue
      [[ $has_existed ]] || fail 1 "Could not create $name."
      ;;
    STOPPED) fail 2 "$name is stopped. Start it, or give another name." ;;
    *) echo "$name is $state: waiting." >&2 ;;
  esac
  sleep 30
done
