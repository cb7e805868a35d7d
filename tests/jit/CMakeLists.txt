serra_add_test(cache SOURCES disk_cache_test.cpp hash_test.cpp LIBRARIES serra)
serra_add_test(nvrtc DEVICES SOURCES assemble_test.cpp)
