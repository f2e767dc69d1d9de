# `convert`, with purer explanations for some accuracy. docs/results.md has both.
#   ifr convert model.onnx --data data/faces --out runs/strict --config convert_strict
extends: convert
loss: {fad: 4, leak: 6, pointing: 1}
