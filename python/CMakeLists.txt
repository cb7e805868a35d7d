# The extension module. It keeps to the stable ABI, so one build serves Python 3.11 and later.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
# ./dev setup installs the package that has it under .deps, as pip does for a build.
find_path(SERRA_DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED HINTS ${PROJECT_SOURCE_DIR}/.deps/dlpack
  PATH_SUFFIXES include tvm_ffi/include)

file(GLOB sources CONFIGURE_DEPENDS binding/*.cpp)
add_library(serra-python MODULE ${sources})
serra_configure(serra-python)
target_include_directories(serra-python SYSTEM PRIVATE ${SERRA_DLPACK_INCLUDE_DIR})
target_link_libraries(serra-python PRIVATE serra serra_fmt Python::Module ${CMAKE_DL_LIBS})
set_target_properties(serra-python PROPERTIES
  OUTPUT_NAME _core PREFIX "" SUFFIX .abi3.so INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# What a wheel holds. It has no links, so each library goes under the name that the loader asks for.
set(in_wheel DESTINATION serra COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY serra/ ${in_wheel} PATTERN __pycache__ EXCLUDE)
install(TARGETS serra-python LIBRARY ${in_wheel})
install(CODE "set(strip [[${CMAKE_STRIP}]])\nset(carried [[${SERRA_CARRIED_LIBRARIES}]])"
  COMPONENT python EXCLUDE_FROM_ALL)
install(CODE [[
  set(folder "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/serra")
  file(GET_RUNTIME_DEPENDENCIES LIBRARIES "$<TARGET_FILE:serra>" RESOLVED_DEPENDENCIES_VAR needed
    PRE_INCLUDE_REGEXES ${carried} PRE_EXCLUDE_REGEXES .)
  foreach(library "$<TARGET_SONAME_FILE:serra>" "$<TARGET_SONAME_FILE:serra-simcuda>" ${needed})
    cmake_path(GET library FILENAME name)
    execute_process(COMMAND_ERROR_IS_FATAL ANY
      COMMAND "${strip}" --strip-unneeded "${library}" -o "${folder}/${name}")
  endforeach()
  # The build's search path may name folders of the builder's.
  file(RPATH_SET FILE "${folder}/$<TARGET_SONAME_FILE_NAME:serra>" NEW_RPATH $ORIGIN)]]
  COMPONENT python EXCLUDE_FROM_ALL)
