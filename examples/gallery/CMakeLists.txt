# `serra bench gallery` sets these beside their twins in Triton, so they are always built.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "main\\.cpp$")
add_library(serra_gallery STATIC ${sources})
serra_configure(serra_gallery)
target_compile_options(serra_gallery PRIVATE -O0)
target_link_libraries(serra_gallery PUBLIC serra)
