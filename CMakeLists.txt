cmake_minimum_required(VERSION 3.25)
project(Serra VERSION 0.1.0 LANGUAGES C CXX
  DESCRIPTION "A tile-kernel language embedded in C++, with jagged tensors built in")

option(SERRA_BUILD_TESTS "Build the tests and examples" ${PROJECT_IS_TOP_LEVEL})
option(SERRA_WERROR "Treat compiler warnings as errors" OFF)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(SerraTargets)
include(SerraDependencies)
include(SerraMLIR)

# Each library folder adds its objects to this one self-contained library.
add_library(serra SHARED)
add_library(serra::serra ALIAS serra)
serra_configure(serra)
target_include_directories(serra PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_options(serra PRIVATE LINKER:--gc-sections LINKER:--exclude-libs,ALL)

add_subdirectory(mlir)
add_subdirectory(runtime)
add_subdirectory(dsl)
add_subdirectory(jit)
add_subdirectory(ops)
add_subdirectory(graph)
add_subdirectory(tools/serra)
add_subdirectory(tools/serra-opt)

if(SERRA_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()
