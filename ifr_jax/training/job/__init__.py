"""The job around the pure step: data, hosts, checkpoints, logs and validation."""
