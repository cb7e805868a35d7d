add_executable(serra-opt main.cpp)
serra_configure(serra-opt)
target_link_libraries(serra-opt PRIVATE serra)
