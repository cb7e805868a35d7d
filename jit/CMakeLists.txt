# The cache, NVRTC and the autotuner need no LLVM, so they stay apart from the files that do.
file(GLOB_RECURSE plumbing CONFIGURE_DEPENDS lib/autotune/*.cpp lib/cache/*.cpp lib/nvrtc/*.cpp)
serra_add_component(jit_support ${plumbing})
target_include_directories(serra_jit_support SYSTEM PRIVATE ${SERRA_XXHASH_INCLUDE_DIR})
target_link_libraries(serra_jit_support PRIVATE serra_dsl serra_runtime serra_cuda_headers)
cmake_path(GET SERRA_CUDA_INCLUDE_DIR PARENT_PATH cuda_root)
set_property(SOURCE lib/nvrtc/library.cpp PROPERTY
  COMPILE_DEFINITIONS "SERRA_CUDA_ROOT=\"${cuda_root}\"")
# Cache keys name the build by this note.
target_link_options(serra PRIVATE LINKER:--build-id=sha1)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS lib/*.cpp)
list(REMOVE_ITEM sources ${plumbing})
serra_add_component(jit ${sources})
serra_use_mlir(serra_jit)
# Every launch runs this one.
set_source_files_properties(lib/binding.cpp PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
target_link_libraries(serra_jit PUBLIC serra_dsl serra_runtime)
