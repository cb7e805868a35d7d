# Builds for 64-bit Arm on Debian, with the libraries that scripts/aarch64.sh unpacks under .deps.
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH serra_root)

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER_TARGET aarch64-linux-gnu)
set(CMAKE_CXX_COMPILER_TARGET aarch64-linux-gnu)
set(CMAKE_LIBRARY_ARCHITECTURE aarch64-linux-gnu)
set(CMAKE_PREFIX_PATH ${serra_root}/.deps/aarch64/usr)
