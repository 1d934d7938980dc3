# The cross compiler. The C library comes with the others, from sysroot.sh.
channels:
  - conda-forge
dependencies:
  - gxx_impl_linux-aarch64=14
