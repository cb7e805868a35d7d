serra_add_test(export DEVICES
  SOURCES arm_test.cpp catalogue.cpp export_test.cpp file_test.cpp make_catalogue.cpp
    make_scenario.cpp plans_test.cpp
  LIBRARIES serra_test_problems)
add_dependencies(serra-test-export serra-cli)

serra_add_test(portable DEVICES SOURCES portable_test.cpp)
add_executable(serra-serve-probe serve_probe.cpp)
serra_configure(serra-serve-probe)
target_link_libraries(serra-serve-probe PRIVATE serra-runtime)
add_dependencies(serra-test-portable serra-serve-probe serra_mock_driver)

add_subdirectory(cases)
add_dependencies(serra-test-export serra-check-export)

# The runtime comes first and has all that these tests call, so libserra is not linked at all.
serra_add_test(standalone DEVICES SOURCES catalogue.cpp catalogue_test.cpp standalone_test.cpp
  LIBRARIES serra-runtime serra_test_problems serra_test_attention)
target_link_options(serra-test-standalone PRIVATE LINKER:--as-needed LINKER:--gc-sections)
add_dependencies(serra-test-standalone serra-test-export)
# So that exports with no cubins are tested too.
set_tests_properties(standalone.sm_90a PROPERTIES ENVIRONMENT SERRA_NO_NVRTC=1)

# Each released format's files, which every later release must still run.
file(GLOB released CONFIGURE_DEPENDS released/*.serra)
foreach(file IN LISTS released)
  cmake_path(GET file STEM name)
  add_test(NAME standalone.${name} COMMAND serra-test-standalone "[released]")
  set_tests_properties(standalone.${name} PROPERTIES ENVIRONMENT SERRA_TEST_EXPORT=${file})
endforeach()

# An archive has a release's catalogue for each target, and the results that it gave.
file(GLOB archives CONFIGURE_DEPENDS released/*.tar.xz)
set(folder ${CMAKE_CURRENT_BINARY_DIR}/released)
foreach(archive IN LISTS archives)
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${folder})
endforeach()
file(GLOB catalogues ${folder}/*.serra)
foreach(file IN LISTS catalogues)
  cmake_path(GET file STEM name)
  add_test(NAME standalone.${name} COMMAND serra-test-standalone "[catalogue]")
  set_tests_properties(standalone.${name} PROPERTIES ENVIRONMENT SERRA_TEST_EXPORT=${file})
endforeach()
