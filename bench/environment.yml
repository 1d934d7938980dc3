# What `./dev bench` needs to export the benchmark models. The peers come from requirements.txt.
name: onnxrun-bench
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pytorch 2.13.0 cpu_mkl*
  - torchvision 0.28.0 cpu*
  - transformers=5.17
  - onnx=1.22
