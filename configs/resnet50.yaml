# The paper's second model, from imported weights or from a run of resnet50_base:
#   ifr import model.pt --out runs/r50
#   ifr train resnet50 --data data/ms1m --out runs/resnet50 train.init_from=runs/r50
# The paper gives the input's size and K. LMF keeps casianet's share of each map (33 of 784), and FAD its share of
# the filters. The steps are an estimate for MS-Celeb-1M, and have not been run to their end.
extends: casianet
model: {backbone: iresnet50, filters: 512, crop: 112, input_size: 112, keep: 33}
loss: {fad_keep: 416}
optimizer: {drop_steps: [270000, 400000]}
train: {steps: 500000}
