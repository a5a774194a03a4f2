sennit_add_test(base codec_test.cpp crc32c_test.cpp json_test.cpp settings_test.cpp text_test.cpp)
