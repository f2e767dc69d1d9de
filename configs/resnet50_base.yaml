# The baseline of the paper's second model: ArcFace's ResNet-50 from nothing, with its own dense head and loss.
#   ifr train resnet50_base --data data/ms1m --out runs/r50
# The schedule is sized for MS-Celeb-1M (about 16 epochs), and has not been run to its end.
model: {backbone: iresnet50, head: dense, filters: 512, crop: 112, input_size: 112, keep: null}
occluder: null
classifier: {kind: arcface, scale: 64, margin: 0.5, dropout: 0}
loss: {identity: 1, sad_filter: 0, sad_response: 0, fad: 0}
optimizer: {kind: sgd, rate: 0.1, weight_decay: 0.0005, clip_norm: 5, warmup_steps: 1000, drop_steps: [100000, 160000]}
train: {steps: 180000, batch_size: 512, norm_group: 64, checkpoint_every: 5000}
