# These run TorchRec and FBGEMM's own modules, with Serra in FBGEMM's place and without.
add_test(NAME torchrec.install COMMAND ${PROJECT_SOURCE_DIR}/dev torchrec-env ${PROJECT_BINARY_DIR})
set_tests_properties(torchrec.install PROPERTIES
  FIXTURES_REQUIRED wheel FIXTURES_SETUP torchrec COST 1000 TIMEOUT 1800)

add_test(NAME torchrec WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMAND ${PROJECT_SOURCE_DIR}/.deps/torchrec/bin/python -m pytest --quiet -p no:cacheprovider
    --confcutdir=. --bin=$<TARGET_FILE_DIR:serra-cli>)
set_tests_properties(torchrec PROPERTIES FIXTURES_REQUIRED torchrec LABELS python COST 500
  ENVIRONMENT "SERRA_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache;PYTHONDONTWRITEBYTECODE=")
