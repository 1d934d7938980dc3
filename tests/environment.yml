# What tests and benchmarks need, on top of ../environment.yml. requirements.txt has more.
channels:
  - conda-forge
dependencies:
  - gtest=1.18
  - benchmark=1.9
  - pytest=9.1
