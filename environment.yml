# What it takes to build onnxrun. Tests add tests/environment.yml, and lint tools/environment.yml.
name: onnxrun
channels:
  - conda-forge
dependencies:
  # The compiler, for the glibc of manylinux_2_28
  - gxx_linux-64=14
  - sysroot_linux-64=2.28
  # Libraries
  - onednn 3.13.* omp*
  - libonnx=1.22
  - libprotobuf=7.35
  - libhwy=1.4
  - zlib=1.3
  - fmt=12.2
  - cli11=2.7
  - nlohmann_json=3.12
  - re2=2025.11
  - libutf8proc=2.11
  # Tools, which a build by pip does without
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - python=3.11
  - pip
  - nanobind=2.12
  - numpy=2.4
