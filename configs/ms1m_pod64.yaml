# ms1m_8gpu on a pod of 64 chips: eight times the batch, an eighth of the steps, and a longer warm-up.
# The learning rate is arcface_torch's for this batch.
#   ifr train ms1m_pod64 --data gs://bucket/ms1m --out gs://bucket/runs/ms1m --cluster
# For several million people, add classifier.sample_rate=0.1.
# Lowered by `ifr dry-run`, but not run on a pod: the schedule is an estimate.
extends: ms1m_8gpu
optimizer: {rate: 0.4, rate_batch: 4096, warmup_steps: 2000, drop_steps: [12000, 22000, 27000]}
curriculum: {baseline_steps: 13000, ramp_steps: 3000}
train: {steps: 30000, batch_size: 4096, checkpoint_every: 1000, log_every: 20, workers: 8}
