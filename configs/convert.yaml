# What `ifr convert` trains with. The model's layers and its teacher both come from the source.
#   ifr convert model.onnx --data data/faces --out runs/parts
# docs/results.md has its figures for MobileFaceNet on LFW.
model: {parts: true}
occluder: varied
loss:
  identity: 0
  sad_filter: 0
  sad_response: 0
  distill: 1
  distill_occluded: 1.5
  ranking: 0.15
  length: 0.1
  fad_by: part
  fad: 2
  leak: 1.2
  pointing: 0.3
optimizer: {kind: adamw, rate: 0.002, relative: true, freeze_early: true, warmup_steps: 50, cosine_steps: 4500}
train: {steps: 4500, batch_size: 16, held_out: 0.15, checkpoint_every: 500, log_every: 100}
