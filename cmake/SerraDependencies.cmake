# Finds what Serra builds against. The CUDA driver and NVRTC are loaded at run time, so only their
# headers are needed here.

find_package(Threads REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(TBB REQUIRED)
find_path(SERRA_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

# fmt goes inside libserra. As headers alone it adds five seconds to each file that formats.
find_package(fmt REQUIRED)
if(fmt_VERSION_MAJOR EQUAL 9)
  add_library(serra_fmt STATIC ${CMAKE_CURRENT_LIST_DIR}/fmt.cpp)
  serra_configure(serra_fmt ALONE)
  target_include_directories(serra_fmt SYSTEM PUBLIC
    $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)
else()
  add_library(serra_fmt ALIAS fmt::fmt-header-only)
endif()

# With no toolkit, ./dev setup installs NVIDIA's wheels under .deps, as pip does for a build.
find_path(SERRA_CUDA_INCLUDE_DIR nvrtc.h REQUIRED
  HINTS ${PROJECT_SOURCE_DIR}/.deps/cuda ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda
  PATH_SUFFIXES include nvidia/cu13/include)
add_library(serra_cuda_headers INTERFACE)
target_include_directories(serra_cuda_headers SYSTEM INTERFACE ${SERRA_CUDA_INCLUDE_DIR})

if(NOT SERRA_BUILD_COMPILER)
  return()
endif()

# ONNX's schema is compiled with protobuf-c, whose library goes inside libserra or else along with
# it. Debian's archive of the C++ library cannot join a shared one, and its shared library could
# meet another release of itself in a process that has PyTorch or ONNX Runtime.
find_program(SERRA_PROTOC NAMES protoc-c protoc NAMES_PER_DIR REQUIRED)
find_library(SERRA_PROTOBUF_C_LIBRARY NAMES libprotobuf-c.a protobuf-c NAMES_PER_DIR REQUIRED)
find_path(SERRA_PROTOBUF_C_INCLUDE_DIR protobuf-c/protobuf-c.h REQUIRED)
find_path(SERRA_ONNX_SCHEMA_DIR onnx.proto PATH_SUFFIXES onnx REQUIRED)

# The shared libraries that a plain Linux system lacks, and that the packages therefore carry. A
# toolchain may name more.
list(APPEND SERRA_CARRIED_LIBRARIES ^libtbb ^libprotobuf-c ^libzip)
