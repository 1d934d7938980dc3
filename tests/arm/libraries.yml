# For aarch64, where Debian's are too old.
channels:
  - conda-forge
dependencies:
  - fmt=12
  - libhwy=1.3
