# A project of its own, which uses an installed Sennit. See docs/cpp.md.
cmake_minimum_required(VERSION 3.16)
project(sample_sort LANGUAGES CXX)

find_package(sennit 0.1 REQUIRED)

add_executable(sample_sort sample_sort.cpp)
target_link_libraries(sample_sort PRIVATE sennit::sennit)
