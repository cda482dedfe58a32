"""Models that stock onnxruntime handles, and so Octavo must."""
