#!/usr/bin/env bash
# Makes FOLDER/sysroot, with the libraries for aarch64 and QEMU, by the compiler in FOLDER/env.
# conda-forge has no oneDNN for aarch64, so they are Debian 13's, from this machine's mirror.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
arm=$1
root=$arm/sysroot
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$root" "$scratch"/{lists,archives}/partial
cd "$scratch/archives"

# With a state of its own, apt installs nothing and needs no rights.
private_apt() {
  apt-get -qq -o Dir::Etc::SourceList="$scratch/sources.list" -o Dir::Etc::SourceParts=/dev/null \
    -o Dir::State="$scratch" -o Dir::State::Status=/dev/null -o Dir::Cache="$scratch" \
    -o APT::Architecture=arm64 -o APT::Architectures=arm64,amd64 -o APT::Sandbox::User="$(id -un)" "$@"
}

mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
[[ $mirror ]] || { echo "dev: this needs Debian, after an apt-get update" >&2; exit 1; }
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >../sources.list
private_apt update
private_apt install --download-only --no-install-recommends libstdc++6 libgomp1 protobuf-compiler \
  lib{c6,cli11,dnnl,gmock,protobuf,re2,utf8proc}-dev nlohmann-json3-dev zlib1g-dev
private_apt download qemu-user:amd64
for package in *.deb; do dpkg-deb --extract "$package" "$root"; done
ln -sfn usr/lib "$root/lib"

# Debian gives these no CMake package.
for target in protobuf::libprotobuf re2::re2 utf8proc::utf8proc; do
  name=${target%::*}
  mkdir -p "$root/usr/share/$name"
  echo "if(NOT TARGET $target)
    add_library($target INTERFACE IMPORTED)
    target_link_libraries($target INTERFACE -l$name)
  endif()" >"$root/usr/share/$name/$name-config.cmake"
done

# Debian's ONNX is too old to parse the tests' models.
python -m pip download --quiet --no-deps --no-binary onnx "onnx==1.22.*"
tar --extract --file onnx-*.tar.gz
printf '#!/bin/sh\nexec %q -L %q %q "$@"\n' "$root"{/usr/bin/qemu-aarch64,,/usr/bin/protoc} >protoc
chmod +x protoc
cmake -S onnx-*/ -B built -G Ninja --toolchain "$here/toolchain.cmake" -DARM="$arm" -DCMAKE_BUILD_TYPE=None \
  -DCMAKE_PROJECT_INCLUDE="$root/usr/share/protobuf/protobuf-config.cmake" -DBUILD_SHARED_LIBS=ON \
  -DONNX_CUSTOM_PROTOC_EXECUTABLE="$PWD/protoc" -DONNX_USE_UNITY_BUILD=ON --install-prefix "$root/usr"
cmake --build built --parallel "$(nproc)" --target install
