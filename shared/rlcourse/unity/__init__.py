"""Unity's side of units 5 and 7: its players, its protocol and its ONNX files."""
