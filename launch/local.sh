#!/usr/bin/env bash
# Trains with several processes on this machine's CPU, as a rehearsal for several hosts.

if [[ $# -lt 2 || ! $1 =~ ^[1-9][0-9]?$ ]]; then
  echo "usage: $0 PROCESSES CONFIG --data DATA --out RUN [key=value ...], with 1 to 99 processes" >&2
  exit 2
fi
export IFR_HOSTS=$1
shift

port=$(python3 -Ic 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])') || exit
export IFR_COORDINATOR=127.0.0.1:$port
export JAX_PLATFORMS=${JAX_PLATFORMS:-cpu} # each process would claim every accelerator

stop() {
  signalled=1
  for running in $(jobs -pr); do kill -TERM "$running" 2>/dev/null; done
}
signalled=
trap stop TERM INT HUP

pids=()
for ((host = 0; host < IFR_HOSTS; host++)); do
  IFR_HOST=$host ifr train "$@" &
  pids+=($!)
done
[[ $signalled ]] && stop

# A mistake (2) outranks the crashes that it causes on other hosts, and a crash outranks a clean stop (143).
outcome=0
for pid in "${pids[@]}"; do
  while :; do # a signal interrupts `wait`
    signalled=
    wait "$pid"
    status=$?
    [[ $signalled ]] || break
  done
  if ((status == 2 || (status != 0 && (outcome == 0 || outcome == 143)))); then outcome=$status; fi
done
exit "$outcome"
