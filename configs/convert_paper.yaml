# The paper's recipe on a source's backbone: a new hypercolumn, LMF, both SAD terms and FAD by count.
#   ifr convert model.onnx --data data/faces --out runs/paper --config convert_paper
# The counts keep the paper's shares, for 28 x 28 maps and an embedding of 128. docs/results.md has its figures.
extends: convert
model: {parts: false, head: hypercolumn, keep: 33}
loss: {sad_filter: 1, sad_response: 1, fad: 0.1, fad_by: count, fad_keep: 104, leak: 0, pointing: 0, length: 0}
optimizer: {rate: 0.004, relative: false, backbone_rate: 0.05}
curriculum: {ramp_steps: 200}
