serra_add_test(command DEVICES
  SOURCES bench_test.cpp cache_test.cpp case_test.cpp profile_test.cpp run_test.cpp
  LIBRARIES serra_command)
add_dependencies(serra-test-command serra-cli)

set(SERRA_GOLDEN_DIR ${PROJECT_SOURCE_DIR}/../shared/golden CACHE PATH
  "Cases with expected values, in one folder for each operator")
if(IS_DIRECTORY ${SERRA_GOLDEN_DIR})
  serra_add_test(golden DEVICES SOURCES golden_test.cpp)
  add_dependencies(serra-test-golden serra-cli)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/serra)
  file(CREATE_LINK ${SERRA_GOLDEN_DIR} ${PROJECT_BINARY_DIR}/share/serra/golden SYMBOLIC)
endif()

serra_add_test(workload SOURCES workload_test.cpp LIBRARIES serra_command serra_test_devices)
add_dependencies(serra-test-workload serra-cli)
foreach(fixture gpu_view.pt ours.pt request.pt)
  configure_file(indices/${fixture} ${PROJECT_BINARY_DIR}/share/serra/indices/${fixture} COPYONLY)
endforeach()
