# CASIA-WebFace on one GPU, from nothing: the baseline, then the paper's method, in one run of about 34 epochs.
#   ifr train casia_1gpu --data data/casia --out runs/casia
# Lowered by `ifr dry-run`, but not run on a GPU: the schedule is an estimate.
extends: casianet
optimizer: {rate: 0.02, rate_batch: 64, weight_decay: 0.0005, warmup_steps: 1000, drop_steps: [60000, 95000, 115000]}
curriculum: {baseline_steps: 65000, ramp_steps: 10000}
train: {steps: 130000, batch_size: 128, workers: 2}
