# Launching, and the loading of exports, need no compiler.
file(GLOB sources CONFIGURE_DEPENDS
  lib/*.cpp lib/export/*.cpp lib/plan/*.cpp lib/autotune/exported_choices.cpp lib/cache/hash.cpp)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS lib/export/format1_plans.json)
# As text, they would be a tenth of the runtime library.
set(packed ${CMAKE_CURRENT_BINARY_DIR}/format1_plans.gz)
file(ARCHIVE_CREATE OUTPUT ${packed} FORMAT raw COMPRESSION GZip
  PATHS ${CMAKE_CURRENT_SOURCE_DIR}/lib/export/format1_plans.json)
file(SIZE ${CMAKE_CURRENT_SOURCE_DIR}/lib/export/format1_plans.json text_size)
file(READ ${packed} plans HEX)
# The header's time would make each build differ.
string(SUBSTRING ${plans} 16 -1 plans)
string(REGEX REPLACE ".." "0x\\0," plans 1f8b080000000000${plans})
file(CONFIGURE OUTPUT format1_plans.cpp @ONLY CONTENT [=[#include <span>
namespace serra::jit {
const unsigned char bytes[] = {@plans@};
extern const std::span<const unsigned char> format1_plans = bytes;
extern const std::size_t format1_text_size = @text_size@;
}
]=])
# Static, so that a program with the runtime alone needs no more libraries.
find_library(SERRA_ZLIB libz.a REQUIRED)

set(code)
foreach(folder support mlir dsl jit ops)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ../${folder}/*.cpp ../${folder}/*.h ../${folder}/*.td)
  list(APPEND code ${files})
endforeach()
add_custom_command(OUTPUT source_digest.cpp DEPENDS ${code} VERBATIM
  COMMAND ${CMAKE_COMMAND} "-DFILES=${code}" -DSEED=${LLVM_PACKAGE_VERSION}
    -P ${PROJECT_SOURCE_DIR}/cmake/SourceDigest.cmake)
# Without a target of its own, the command would wait for every library that its user links.
add_custom_target(serra_source_digest DEPENDS source_digest.cpp)

serra_add_component(launch IN serra serra-runtime SOURCES ${sources}
  ${CMAKE_CURRENT_BINARY_DIR}/format1_plans.cpp ${CMAKE_CURRENT_BINARY_DIR}/source_digest.cpp)
add_dependencies(serra_launch serra_source_digest)
serra_build_small(lib/export/archive.cpp lib/export/export.cpp lib/export/format1.cpp
  lib/export/reader.cpp lib/plan/array.cpp lib/plan/builder.cpp lib/plan/stored.cpp)
target_include_directories(serra_launch SYSTEM PRIVATE ${SERRA_XXHASH_INCLUDE_DIR})
target_link_libraries(serra_launch PUBLIC serra_dsl serra_runtime nlohmann_json::nlohmann_json
  PRIVATE serra_cuda_headers ${SERRA_ZLIB})

serra_add_component(tuner_alone IN serra-runtime SOURCES lib/autotune/autotuner.cpp)
target_compile_definitions(serra_tuner_alone PRIVATE SERRA_HAS_COMPILER=false)
target_link_libraries(serra_tuner_alone PRIVATE serra_launch)

if(NOT SERRA_BUILD_COMPILER)
  return()
endif()

serra_add_component(tuner SOURCES lib/autotune/autotuner.cpp)
target_compile_definitions(serra_tuner PRIVATE SERRA_HAS_COMPILER=true)
target_link_libraries(serra_tuner PRIVATE serra_launch)

# These need no LLVM, and compile faster without its headers.
file(GLOB_RECURSE plumbing CONFIGURE_DEPENDS lib/autotune/*.cpp lib/cache/*.cpp
  lib/estimate/*.cpp lib/nvrtc/*.cpp)
list(REMOVE_ITEM plumbing ${sources} ${CMAKE_CURRENT_SOURCE_DIR}/lib/autotune/autotuner.cpp)
serra_add_component(jit_support SOURCES ${plumbing})
target_include_directories(serra_jit_support SYSTEM PRIVATE ${SERRA_XXHASH_INCLUDE_DIR})
target_link_libraries(serra_jit_support PRIVATE serra_dsl serra_runtime serra_cuda_headers)
# A library in the build tree finds the toolkit that it was built with by this link, which is not
# installed: on another machine, anyone might own that folder.
cmake_path(GET SERRA_CUDA_INCLUDE_DIR PARENT_PATH cuda_root)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
file(CREATE_LINK ${cuda_root} ${PROJECT_BINARY_DIR}/lib/serra-cuda SYMBOLIC)
# Cache keys name the build by this note.
target_link_options(serra PRIVATE LINKER:--build-id=sha1)

file(GLOB sources CONFIGURE_DEPENDS lib/compiler/*.cpp)
serra_add_component(jit SOURCES ${sources})
serra_use_mlir(serra_jit)
target_link_libraries(serra_jit PUBLIC serra_launch PRIVATE serra_cuda_headers)
