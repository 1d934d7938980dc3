# Everything that ./dev needs to build, test and lint onnxrun.
name: onnxrun
channels:
  - conda-forge
dependencies:
  # Toolchain
  - gxx_linux-64=14
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  # Libraries
  - onednn 3.13.* omp*
  - libonnx=1.22
  - libprotobuf=7.35
  - libhwy=1.4
  - libzip=1.12
  - zlib=1.3
  - fmt=12.2
  - cli11=2.7
  - nlohmann_json=3.12
  - re2=2025.11
  - libutf8proc=2.11
  # Python package
  - python=3.11
  - nanobind=2.12
  - numpy=2.4
  # Tests and benchmarks
  - gtest=1.18
  - benchmark=1.9
  - pytest=9.1
  - onnx=1.22
  - onnxruntime 1.26.* *cpu*
  # Lint
  - clang-tools=22.1
  - clang-22=22.1
  - ruff=0.16
  - mypy=2.3
