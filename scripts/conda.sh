#!/usr/bin/env bash
# Installs the toolchain of cmake/conda.cmake from conda-forge into the folder DEPS. It needs no root.
set -euo pipefail

deps=$1
prefix=$deps/conda
cmp -s "$0" "$prefix/installed.sh" && exit
mamba=$(command -v micromamba || command -v mamba) || {
  echo "dev: without apt and root, the toolchain comes from conda-forge, and that takes micromamba" \
    "or mamba on the PATH. Neither needs root; see mamba.readthedocs.io." >&2
  exit 2
}

llvm=22.1.0
packages=(
  "llvmdev=$llvm" "clangxx=$llvm=*nocfg*" "lld=$llvm" lit
  sysroot_linux-64=2.28 libgcc-devel_linux-64=14 libstdcxx-devel_linux-64=14
  ccache cmake git ninja python=3.11 auditwheel patchelf
  catch2=2.13 cli11=2.3 fmt=9.1 libzip nlohmann_json=3.11 protobuf-c xxhash zlib zstd-static
  # Later builds need a newer C++ library, or hwloc.
  "tbb-devel=2021.7.0=*_0"
)
channel=(--override-channels --channel conda-forge)

echo "dev: installing LLVM $llvm and the rest of the toolchain from conda-forge into $prefix"
rm -rf "$prefix" "$prefix-runtime" "$prefix-onnx"
run() {
  local log
  log=$("$@" 2>&1) || {
    echo "$log" >&2
    exit 2
  }
}
run "$mamba" create --yes --prefix "$prefix" "${channel[@]}" "${packages[@]}"
ln -s ld.lld "$prefix/bin/ld.lld-22"

# Serra links MLIR's archives, so it takes them without the package of shared libraries. CMake only
# checks that those files exist.
found=$("$mamba" search --json "${channel[@]}" "mlir=$llvm")
[[ $found =~ [a-z]+://[^\"]*\.conda ]] || {
  echo "dev: conda-forge has no mlir $llvm" >&2
  exit 2
}
run "$mamba" install --yes --prefix "$prefix" "${BASH_REMATCH[0]}"
grep -o 'lib/lib[^/"]*\.so\.[0-9.]*' "$prefix/lib/cmake/mlir/MLIRTargets-release.cmake" |
  (cd "$prefix" && xargs touch -a)

run "$mamba" create --yes --prefix "$prefix-runtime" "${channel[@]}" libstdcxx-ng=7.5
mkdir "$prefix-runtime/link"
echo 'INPUT(../lib/libstdc++.so.6 -l:libstdc++.a)' >"$prefix-runtime/link/libstdc++.so"

# The schema that Debian has, so that both builds read a model alike.
run "$prefix/bin/python" -m pip install --target "$prefix-onnx/include" --no-deps --no-compile \
  --python-version 3.10 --only-binary :all: onnx==1.12.0

cp "$0" "$prefix/installed.sh"
