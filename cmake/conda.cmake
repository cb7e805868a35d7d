# The toolchain that scripts/conda.sh installs under .deps. What it builds needs glibc 2.28 and the
# C++ library of GCC 7, as the manylinux_2_28 policy allows.
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH serra_root)
set(serra_conda ${serra_root}/.deps/conda)

set(CMAKE_C_COMPILER ${serra_conda}/bin/clang)
set(CMAKE_CXX_COMPILER ${serra_conda}/bin/clang++)
set(CMAKE_PREFIX_PATH ${serra_conda} ${serra_root}/.deps/conda-onnx ${CMAKE_PREFIX_PATH})
set(CMAKE_CXX_STANDARD_INCLUDE_DIRECTORIES ${serra_conda}/include)
# That folder's libstdc++.so takes what it can from the old shared library, and the rest from a new
# archive. So a process still has one C++ runtime, and exceptions can cross between its libraries.
# An old libgcc_s lacks the conversions of f16, so those come from the archive too.
set(CMAKE_CXX_STANDARD_LIBRARIES
  "-fuse-ld=lld \"-L${serra_conda}-runtime/link\" -Wl,--exclude-libs,libstdc++.a -lgcc")

set(ZLIB_USE_STATIC_LIBS ON)
set(SERRA_STATIC_ZSTD ${serra_conda}/lib/libzstd.a)
set(SERRA_CARRIED_LIBRARIES ^libbz2 ^libcrypto)
