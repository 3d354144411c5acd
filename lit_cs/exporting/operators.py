"""The set of ONNX operators that has trees and the lookup of strings."""

ML_DOMAIN = "ai.onnx.ml"
ML_VERSION = 3
