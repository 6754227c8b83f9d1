"""Photo bytes to an answer, and an HTTP server for it. A copy of this folder runs alone."""

import os

# ONNX Runtime reads this once, when it is first imported; without it, it sends usage events and
# keeps a device id under the home folder. So it is imported only through `.runtime`.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
