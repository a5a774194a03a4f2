# A project of its own, which uses an installed Sennit. See docs/c.md.
cmake_minimum_required(VERSION 3.16)
project(heat LANGUAGES C)

find_package(sennit 0.1 REQUIRED)

add_executable(heat heat.c)
target_link_libraries(heat PRIVATE sennit::sennit)
