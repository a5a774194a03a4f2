sennit_add_test(group arguments_test.cpp callback_test.cpp nan_test.cpp send_recv_test.cpp work_test.cpp)
