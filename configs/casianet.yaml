# The paper's method and setting, from the first stage's weights:
#   ifr train casianet --data data/casia --out runs/casianet train.init_from=runs/base
# The paper lowers the rate when the loss flattens; these steps are an estimate for CASIA-WebFace, and have
# not been run to their end.
model: {backbone: casianet, filters: 320, input_size: 96, keep: 24}
occluder: gaud
classifier: {kind: softmax}
loss: {identity: 2, sad_filter: 1, sad_response: 1, sigma: 1.5, fad: 0.1, fad_by: count, fad_keep: 260}
optimizer: {kind: sgd, rate: 0.001, momentum: 0.9, drop_steps: [60000, 90000]}
train: {steps: 110000, batch_size: 64, checkpoint_every: 5000}
