# The one budget under which docs/objectives.md compares the identity objectives: about a minute on one core.
#   ifr train lfw_objectives --data data/lfw --out runs/arcface classifier.kind=arcface
extends: demo
model: {input_size: 32, keep: 16}
occluder: gaud
classifier: {kind: softmax}
loss: {identity: 4, sad_response: 1, fad: 0.3, anchor: 0, silence: 0}
optimizer: {cosine_steps: 1200}
curriculum: {ramp_steps: 0}
train: {steps: 1200, faces_per_person: 2, log_every: 100, checkpoint_every: 1200}
