# How Serra's own targets are declared.

set(SERRA_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

set(SERRA_STANDARD_HEADER ${CMAKE_CURRENT_LIST_DIR}/Standard.h)
set(SERRA_EXPORTS_MAP ${CMAKE_CURRENT_LIST_DIR}/exports.map)
# For code that takes far longer to optimise than it ever runs.
set(SERRA_QUICK_BUILD $<$<NOT:$<CONFIG:Debug>>:-O1>)
# The folders whose headers are public.
set(SERRA_PUBLIC_FOLDERS runtime dsl jit ops graph)

# Parsing the standard library takes over half of a file's time, so targets share it precompiled.
# Clang takes such a header only at the optimisation level that made it, so each level has its own.
# GCC gets the same headers, so that no file builds with one compiler only for want of an include.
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

# Compiles these files of the calling folder for size. They are in the runtime library, and hold code
# that runs once, such as that which reads a file.
function(serra_build_small)
  set_source_files_properties(${ARGN} PROPERTIES
    COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:$<IF:$<CXX_COMPILER_ID:Clang>,-Oz,-Os>>)
endfunction()

# Gives a target the project's language level, warnings and output folders. Private headers are
# included by their path from the repository root. With ALONE, it gets no precompiled header.
function(serra_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers
    -fPIC -ffunction-sections -fdata-sections $<$<BOOL:${SERRA_WERROR}>:-Werror>)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
    # So that text is parsed as on x86-64.
    target_compile_options(${target} PRIVATE -fsigned-char)
  endif()
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  # GCC finds optionals uninitialised inside the standard library's own swap.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  if(NOT "ALONE" IN_LIST ARGN)
    target_compile_options(${target} PRIVATE
      "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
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

# Declares a library for users. It exports only Serra's own names, and needs no other of Serra's.
function(serra_add_library target alias)
  add_library(${target} SHARED)
  add_library(serra::${alias} ALIAS ${target})
  serra_configure(${target})
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${alias}
    # A relocated copy finds oneTBB beside it.
    BUILD_RPATH $ORIGIN
    LINK_DEPENDS ${SERRA_EXPORTS_MAP})
  foreach(folder "" ${SERRA_PUBLIC_FOLDERS})
    cmake_path(APPEND PROJECT_SOURCE_DIR "${folder}" include OUTPUT_VARIABLE headers)
    target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${headers}>)
  endforeach()
  target_link_options(${target} PRIVATE LINKER:--gc-sections LINKER:--exclude-libs,ALL
    LINKER:-Bsymbolic-functions
    LINKER:--version-script=${SERRA_EXPORTS_MAP})
  # A sanitizer's own functions come with the program.
  if(NOT SERRA_SANITIZE)
    target_link_options(${target} PRIVATE LINKER:-z,defs)
  endif()
endfunction()

# serra_add_component(<name> [IN <library>...] SOURCES ...) declares part of the calling folder as
# the object library serra_<name>. By default it goes into libserra alone.
function(serra_add_component name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "IN;SOURCES")
  add_library(serra_${name} OBJECT ${arg_SOURCES})
  serra_configure(serra_${name})
  target_include_directories(serra_${name} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/include)
  target_link_libraries(serra_${name} PRIVATE serra_fmt)
  if(NOT arg_IN)
    set(arg_IN serra)
  endif()
  foreach(library IN LISTS arg_IN)
    if(TARGET ${library})
      target_link_libraries(${library} PRIVATE serra_${name})
    endif()
  endforeach()
endfunction()
