# How Serra's own targets are declared.

set(SERRA_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

set(SERRA_STANDARD_HEADER ${CMAKE_CURRENT_LIST_DIR}/Standard.h)

# Parsing the standard library takes over half of a file's time, so targets share it precompiled.
# Clang takes such a header only at the optimisation level that made it, so each level has its own.
function(serra_share_headers target)
  get_target_property(own ${target} PRECOMPILE_HEADERS)
  get_target_property(borrowed ${target} PRECOMPILE_HEADERS_REUSE_FROM)
  get_target_property(sources ${target} SOURCES)
  if(own OR borrowed OR NOT sources)
    return()
  endif()
  get_target_property(level ${target} COMPILE_OPTIONS)
  list(FILTER level INCLUDE REGEX "-O[0-3]")
  string(REGEX MATCH "O[0-3]" suffix "${level}")
  set(headers ${SERRA_STANDARD_HEADER})
  if(target MATCHES "^serra-test-")
    list(APPEND headers ${PROJECT_SOURCE_DIR}/tests/support/catch.h)
    string(APPEND suffix _catch)
  endif()
  set(shared serra_standard${suffix})
  if(NOT TARGET ${shared})
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cpp CONTENT "")
    add_library(${shared} OBJECT ${PROJECT_BINARY_DIR}/empty.cpp)
    serra_configure(${shared})
    target_compile_options(${shared} PRIVATE ${level})
    target_link_libraries(${shared} PRIVATE serra_fmt $<TARGET_NAME_IF_EXISTS:Catch2::Catch2>)
    target_precompile_headers(${shared} PRIVATE ${headers})
  endif()
  target_precompile_headers(${target} REUSE_FROM ${shared})
  foreach(source IN LISTS sources)
    get_source_file_property(options ${source} COMPILE_OPTIONS)
    if(options)
      set_source_files_properties(${source} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
    endif()
  endforeach()
endfunction()

# Gives a target the project's language level, warnings and output folders. Private headers are
# included by their path from the repository root. With ALONE, it gets no precompiled header.
function(serra_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers
    -fPIC -ffunction-sections -fdata-sections $<$<BOOL:${SERRA_WERROR}>:-Werror>)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND NOT "ALONE" IN_LIST ARGN)
    target_compile_options(${target} PRIVATE "SHELL:-Xclang -fno-pch-timestamp")
    # Once its folder has said all there is to say of the target.
    cmake_language(EVAL CODE "cmake_language(DEFER CALL serra_share_headers ${target})")
  endif()
  if(SERRA_SANITIZE)
    target_compile_options(${target} PRIVATE
      -fsanitize=${SERRA_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer
      # Kernels compiled at run time lack the signature that this check reads before each call.
      $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
    target_link_options(${target} PRIVATE -fsanitize=${SERRA_SANITIZE})
  endif()
  set_target_properties(${target} PROPERTIES
    CXX_EXTENSIONS OFF
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON
    POSITION_INDEPENDENT_CODE ON
    BUILD_RPATH_USE_ORIGIN ON
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endfunction()

# Declares the calling folder's part of libserra, as the object library serra_<name>.
function(serra_add_component name)
  add_library(serra_${name} OBJECT ${ARGN})
  serra_configure(serra_${name})
  target_include_directories(serra_${name} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/include)
  target_link_libraries(serra_${name} PRIVATE serra_fmt)
  target_link_libraries(serra PRIVATE serra_${name})
  if(NOT name STREQUAL "mlir")
    target_include_directories(serra PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  endif()
endfunction()
