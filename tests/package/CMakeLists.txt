serra_add_test(bundle SOURCES bundle_test.cpp)
target_compile_definitions(serra-test-bundle PRIVATE "SERRA_SOURCE=\"${PROJECT_SOURCE_DIR}\"")

# A sanitized library needs a sanitized program, which a user's is not.
if(SERRA_SANITIZE OR NOT SERRA_INSTALL)
  return()
endif()
serra_add_test(package SOURCES package_test.cpp)
add_dependencies(serra-test-package serra-cli serra-opt serra-runtime)
find_program(SERRA_GXX g++)
target_compile_definitions(serra-test-package PRIVATE
  "SERRA_BUILD=\"${PROJECT_BINARY_DIR}\""
  "SERRA_SOURCE=\"${PROJECT_SOURCE_DIR}\""
  "SERRA_CMAKE=\"${CMAKE_COMMAND}\""
  "SERRA_CPACK=\"${CMAKE_CPACK_COMMAND}\""
  "SERRA_NM=\"${CMAKE_NM}\""
  "SERRA_READELF=\"${CMAKE_READELF}\""
  "SERRA_COMPILERS={$<$<BOOL:${SERRA_GXX}>:\"${SERRA_GXX}\"$<COMMA>>\"${CMAKE_CXX_COMPILER}\"}")

# Not tests of their own, but here they are linted with the rest.
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/consumer/*.cpp)
add_library(serra_consumer OBJECT ${sources})
serra_configure(serra_consumer)
target_compile_options(serra_consumer PRIVATE -O0)
target_link_libraries(serra_consumer PRIVATE serra)
