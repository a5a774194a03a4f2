sennit_add_sources(blame.cpp departed_rank.cpp dial_back.cpp disagreement.cpp drained_ranks.cpp
                   evidence.cpp hang_detector.cpp job_query.cpp link_check.cpp report.cpp routing.cpp
                   slowness.cpp status.cpp verdict.cpp watch.cpp watched_group.cpp)
