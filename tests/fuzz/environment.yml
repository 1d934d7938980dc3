# The compiler for ./dev test-sanitized and ./dev fuzz. The libraries come from ../../environment.yml.
name: onnxrun-clang
channels:
  - conda-forge
dependencies:
  - clangxx=22.1
  - compiler-rt=22.1
  - llvm-openmp=22.1
  - llvm-tools=22.1
  - libstdcxx-devel_linux-64=14
  - libgcc-devel_linux-64=14
