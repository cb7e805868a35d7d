serra_add_lit_test(graph_passes ${CMAKE_CURRENT_SOURCE_DIR}/lit)

serra_add_test(graph DEVICES
  SOURCES allocation_test.cpp cases_test.cpp custom_test.cpp executor_test.cpp harness.cpp
    indexing_test.cpp jagged_test.cpp kernels_test.cpp numerics_test.cpp onnx_test.cpp padding_test.cpp
    profiler_test.cpp quantize_test.cpp random_graph.cpp random_test.cpp random_transformer.cpp
    ranking_test.cpp spec_test.cpp text_test.cpp weights_test.cpp
  LIBRARIES serra_test_reference)
add_dependencies(serra-test-graph serra-cli serra-opt)
# The lessons and the other tests assemble enough kernels for sm_90a.
set_tests_properties(graph.sm_90a PROPERTIES ENVIRONMENT SERRA_NO_NVRTC=1)
