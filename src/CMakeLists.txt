# From the bottom up: a folder uses only those above it in this list.
add_subdirectory(base)
add_subdirectory(reduce)
