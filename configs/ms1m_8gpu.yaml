# MS1M on 8 GPUs, from nothing: ResNet-50 with ArcFace, then the paper's method, in one run of about 21 epochs.
#   ifr train ms1m_8gpu --data data/ms1m --out runs/ms1m
# Lowered by `ifr dry-run`, but not run on GPUs: the schedule is an estimate.
extends: resnet50
classifier: {kind: arcface, scale: 64, margin: 0.5, dropout: 0}
# ArcFace's gradient is far larger than the plain softmax's, for which `casianet` has its weights.
loss: {identity: 1, sad_filter: 1, sad_response: 100, fad: 3}
optimizer:
  rate: 0.1
  rate_batch: 512
  weight_decay: 0.0005
  clip_norm: 5
  warmup_steps: 4000
  drop_steps: [96000, 176000, 216000]
# The method comes in after the first drop, while the learning rate can still move the filters.
curriculum: {baseline_steps: 104000, ramp_steps: 24000}
train: {steps: 240000, batch_size: 512, norm_group: 64, checkpoint_every: 4000, workers: 4}
