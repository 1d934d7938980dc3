# What tests and benchmarks need, on top of ../environment.yml.
channels:
  - conda-forge
dependencies:
  - gtest=1.18
  - benchmark=1.9
  - pytest=9.1
  - onnx=1.22
  - onnxruntime 1.26.* *cpu*
