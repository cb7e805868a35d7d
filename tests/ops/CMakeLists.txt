add_library(serra_test_reference STATIC reference.cpp)
serra_configure(serra_test_reference)
target_link_libraries(serra_test_reference PUBLIC serra_test_devices)

add_library(serra_test_problems STATIC attempt.cpp problems.cpp)
add_library(serra_test_attention STATIC attention/model.cpp)
foreach(library serra_test_problems serra_test_attention)
  serra_configure(${library})
  target_compile_options(${library} PRIVATE -O0)
  target_link_libraries(${library} PUBLIC serra_test_reference)
endforeach()

serra_add_test(ops DEVICES
  SOURCES attention_test.cpp capture_test.cpp group_norm_test.cpp matmul_test.cpp offsets_test.cpp
    schedule_test.cpp selection_test.cpp softmax_test.cpp sparse_test.cpp tuning_test.cpp
  LIBRARIES serra_test_reference)
serra_add_test(registry SOURCES registry_test.cpp LIBRARIES serra_test_devices)
serra_add_test(jagged DEVICES
  SOURCES arguments_test.cpp device_errors_test.cpp jagged_test.cpp padding_test.cpp
    typed_test.cpp
  LIBRARIES serra_test_problems)
serra_add_test(attention DEVICES
  SOURCES attention/decode_test.cpp attention/options_test.cpp attention/programmable_test.cpp
    attention/sll_test.cpp attention/standard_test.cpp
  LIBRARIES serra_test_attention)
serra_add_test(embedding DEVICES
  SOURCES embedding/bounds_test.cpp embedding/checkpoint_test.cpp embedding/model.cpp
    embedding/monitor_test.cpp embedding/optimizers_test.cpp embedding/passes_test.cpp
    embedding/sums_test.cpp)
configure_file(embedding/pytorch_steps.safetensors
  ${PROJECT_BINARY_DIR}/share/serra/pytorch_steps.safetensors COPYONLY)
# These kernels use nothing that differs between the architectures.
set_tests_properties(embedding.sm_90a PROPERTIES ENVIRONMENT SERRA_NO_NVRTC=1)
