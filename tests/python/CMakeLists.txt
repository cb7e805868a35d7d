# These test the wheel, installed beside PyTorch. Being a fixture, PyTorch's download is only made
# for them, and runs while the other tests do.
add_test(NAME python.install COMMAND ${PROJECT_SOURCE_DIR}/dev wheel-env ${PROJECT_BINARY_DIR})
set_tests_properties(python.install PROPERTIES FIXTURES_SETUP wheel COST 1000 TIMEOUT 1800)
add_test(NAME python.oldest.install COMMAND ${PROJECT_SOURCE_DIR}/dev oldest-torch)
set_tests_properties(python.oldest.install PROPERTIES
  FIXTURES_REQUIRED wheel FIXTURES_SETUP oldest_torch COST 1000 TIMEOUT 1800)

# Importing PyTorch takes seconds, so files share a process where they can. All share their
# kernels, and the bytecode of what they import.
function(serra_add_python_test name)
  add_test(NAME python.${name} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMAND ${PROJECT_SOURCE_DIR}/.deps/wheel/bin/python -m pytest --quiet -p no:cacheprovider
      --golden=${SERRA_GOLDEN_DIR} ${ARGN})
  set_tests_properties(python.${name} PROPERTIES FIXTURES_REQUIRED wheel LABELS python
    ENVIRONMENT "SERRA_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache;PYTHONDONTWRITEBYTECODE=")
endfunction()

serra_add_python_test(operators
  test_operators.py test_binding.py test_attention.py test_index_files.py
  --serra=$<TARGET_FILE:serra-cli>)
set(embedding_tests test_embedding.py test_optimizer.py test_step_in_backward.py)
serra_add_python_test(embedding ${embedding_tests})
serra_add_python_test(compile test_compile.py)
serra_add_python_test(backend test_backend.py)
serra_add_python_test(training test_training.py)
serra_add_python_test(wheel test_wheel.py)
foreach(order absent first last)
  serra_add_python_test(fbgemm.${order} test_fbgemm.py --fbgemm=${order})
endforeach()

# The same on the oldest PyTorch, but for FBGEMM's tests: each FBGEMM needs its own PyTorch.
serra_add_python_test(oldest --oldest
  test_operators.py test_binding.py test_attention.py ${embedding_tests} test_compile.py
  test_backend.py test_training.py)
set_property(TEST python.oldest APPEND PROPERTY FIXTURES_REQUIRED oldest_torch)
set_property(TEST python.oldest APPEND PROPERTY
  ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/.deps/oldest-torch/packages)

add_subdirectory(language)
add_subdirectory(onnx_import)
add_subdirectory(torchrec_models)
