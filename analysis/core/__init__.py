"""What every step uses: arrays, rows and their folds, threads and ONNX nodes."""
