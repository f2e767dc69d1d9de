"""Weights in from arcface_torch, and models out as ONNX or StableHLO."""
