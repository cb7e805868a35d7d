# Finds what Serra builds against. The CUDA driver and NVRTC are loaded at run time, so only their
# headers are needed here.

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)

find_path(SERRA_CUDA_INCLUDE_DIR cuda.h REQUIRED
  HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
add_library(serra_cuda_headers INTERFACE)
target_include_directories(serra_cuda_headers SYSTEM INTERFACE ${SERRA_CUDA_INCLUDE_DIR})
