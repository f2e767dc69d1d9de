# MS1M on 8 GPUs, from nothing: ResNet-50 with ArcFace, then the paper's method, in one run of about 21 epochs.
#   ifr train ms1m_8gpu --data data/ms1m --out runs/ms1m
# Lowered by `ifr dry-run`, but not run on GPUs: the schedule is an estimate.
extends: resnet50
classifier: {kind: arcface, scale: 64, margin: 0.5, dropout: 0}
loss: {identity: 1}
optimizer:
  rate: 0.1
  rate_batch: 512
  weight_decay: 0.0005
  clip_norm: 5
  warmup_steps: 4000
  drop_steps: [96000, 144000, 216000]
curriculum: {baseline_steps: 160000, ramp_steps: 24000}
train: {steps: 240000, batch_size: 512, checkpoint_every: 4000, workers: 4}
