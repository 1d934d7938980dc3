# The conda package: rattler-build build --recipe packaging/recipe.yaml --channel conda-forge
package:
  name: onnxrun
  version: 0.2.0

source:
  path: ..

build:
  script:
    - cmake -S . -B build/conda -G Ninja ${CMAKE_ARGS} -DONNXRUN_PYTHON=ON -DPython_EXECUTABLE="${PYTHON}"
    - cmake --build build/conda --parallel "${CPU_COUNT}"
    - cmake --install build/conda --prefix "${PREFIX}" --strip

requirements:
  build:
    - gxx_linux-64 14.*
    - sysroot_linux-64 2.28.*
    - cmake
    - ninja
  host:
    - onednn 3.13.* omp*
    - libonnx 1.22.*
    - libprotobuf 7.35.*
    - libabseil
    - libgomp
    - libhwy 1.4.*
    - zlib
    - fmt 12.*
    - cli11
    - nlohmann_json
    - re2 2025.11.*
    - libutf8proc 2.11.*
    - python 3.11.*
    - nanobind 2.12.*
  # The other libraries add themselves.
  run:
    - onednn 3.13.* omp*
    - libonnx 1.22.*
    - numpy >=1.24

tests:
  - python:
      imports: [onnxrun]
      pip_check: false
  - script: [onnxrun --version]

about:
  summary: A lightweight ONNX inference engine for CPUs
