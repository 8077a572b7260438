"""Someone else's segmenter, from an ONNX file to a graph in a bundle's form."""
