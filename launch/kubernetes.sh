#!/usr/bin/env bash
# Prints a Job that trains on GPU nodes, and the Service by which its pods find the first of them.
set -e

if [[ $# -lt 5 || ! $1 =~ ^[a-z]([-a-z0-9]{0,50}[a-z0-9])?$ || ! "$3 $4" =~ ^[1-9][0-9]*\ [1-9][0-9]*$ ]]; then
  echo "usage: [IFR_CLAIM=CLAIM] $0 NAME IMAGE HOSTS GPUS_PER_HOST CONFIG --data DATA --out RUN [key=value ...]" >&2
  echo "NAME is up to 52 lower-case letters, digits and hyphens, and starts with a letter." >&2
  exit 2
fi

yaml_strings() { # Python's escapes are also YAML's
  python3 -Ic 'import sys
escaped = (text.encode("unicode_escape").decode().replace("\"", "\\\"") for text in sys.argv[1:])
print(", ".join(f"\"{text}\"" for text in escaped))' "$@"
}

name=$1 hosts=$3 gpus=$4
image=$(yaml_strings "$2")
shift 4
arguments=$(yaml_strings "${@//\$/\$\$}") # Kubernetes expands $(VARIABLE), and reads $$ as $

mounts='{name: shm, mountPath: /dev/shm}' # the default 64 MB is too little for NCCL and the data workers
volumes='{name: shm, emptyDir: {medium: Memory}}'
if [[ $IFR_CLAIM ]]; then
  mounts+=', {name: shared, mountPath: /shared}'
  volumes+=", {name: shared, persistentVolumeClaim: {claimName: $(yaml_strings "$IFR_CLAIM")}}"
fi

cat <<MANIFEST
apiVersion: v1
kind: Service
metadata: {name: "$name"}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {batch.kubernetes.io/job-name: "$name"}
---
apiVersion: batch/v1
kind: Job
metadata: {name: "$name"}
spec:
  completionMode: Indexed
  completions: $hosts
  parallelism: $hosts
  backoffLimit: $((5 * hosts)) # one crash fails every pod
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - {action: FailJob, onExitCodes: {operator: In, values: [2]}}
      - {action: Ignore, onExitCodes: {operator: In, values: [143]}}
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
  template:
    spec:
      subdomain: "$name"
      restartPolicy: Never
      terminationGracePeriodSeconds: 300
      volumes: [$volumes]
      containers:
        - name: train
          image: $image
          command: [ifr, train]
          args: [$arguments]
          env:
            - {name: IFR_COORDINATOR, value: "$name-0.$name:8476"}
            - {name: IFR_HOSTS, value: "$hosts"}
            - name: IFR_HOST
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
          resources: {limits: {nvidia.com/gpu: $gpus}}
          volumeMounts: [$mounts]
MANIFEST
