file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
serra_add_test(dsl DEVICES SOURCES ${tests} LIBRARIES serra_test_reference)
