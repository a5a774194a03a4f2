sennit_add_sources(all_gather.cpp all_reduce.cpp all_to_all.cpp broadcast.cpp call.cpp gather.cpp
                   hierarchy.cpp layout.cpp merger.cpp nan_check.cpp part_records.cpp reduce.cpp
                   reduce_scatter.cpp round.cpp scan.cpp scatter.cpp share_steps.cpp)
