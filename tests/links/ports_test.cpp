// The choice of RDMA ports and GIDs, from made-up files of /sys.
#include "links/verbs/ports.hpp"

#include "support/expectations.hpp"

namespace sennit::test {
namespace {

class RdmaPorts : public testing::Test {
 protected:
  void put(const std::string& name, const std::string& text) const {
    const std::filesystem::path file = concat(root.path, "/sys/class/infiniband/", name);
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << text << '\n';
  }
  void add_port(const std::string& device, const char* layer,
                const char* state = "4: ACTIVE") const {
    put(device + "/node_type", "1: CA");
    put(device + "/ports/1/link_layer", layer);
    put(device + "/ports/1/state", state);
    put(device + "/ports/1/gids/0", "fe80:0000:0000:0000:0000:0000:0000:0001");
  }
  void add_gid(int index, const char* gid, const char* type) const {
    put(concat("roce/ports/1/gids/", index), gid);
    if (*type != '\0') put(concat("roce/ports/1/gid_attrs/types/", index), type);
  }
  static verbs::Options options(const Environment& environment) {
    return verbs::Options::from(Settings::from(environment));
  }
  [[nodiscard]] std::vector<verbs::Port> find(const Environment& environment = {}) const {
    return verbs::find_ports(options(environment), 0, root.path);
  }

  TemporaryFolder root;
};

TEST_F(RdmaPorts, PreferARoutableGidOfVersion2) {
  add_port("roce", "Ethernet");
  EXPECT_THAT(find().at(0).problem, testing::HasSubstr("no GID"));
  add_gid(0, "fe80::1", "RoCE v2");
  EXPECT_EQ(find().at(0).gid_index, 0);
  add_gid(1, "::", "");
  add_gid(2, "::ffff:0a01:0203", "IB/RoCE v1");
  add_gid(3, "2001:db8::1", "RoCE v2");
  EXPECT_EQ(find().at(0).gid_index, 3);
  add_gid(4, "::ffff:0a01:0203", "RoCE v2");
  EXPECT_EQ(find().at(0).gid.text(), "10.1.2.3");
  EXPECT_EQ(find({{"NCCL_IB_GID_INDEX", "-1"}}).at(0).gid_index, 4);
  EXPECT_EQ(find({{"NCCL_IB_GID_INDEX", "2"}}).at(0).gid_index, 2);
  EXPECT_THAT(find({{"NCCL_IB_GID_INDEX", "1"}}).at(0).problem,
              testing::HasSubstr("NCCL_IB_GID_INDEX"));
}

TEST_F(RdmaPorts, SayWhatIsWrongAndWhichAreFar) {
  EXPECT_TRUE(find().empty());
  add_port("a", "InfiniBand");
  add_port("b", "InfiniBand", "2: INIT");
  add_port("c", "InfiniBand", "1: DOWN");
  add_port("iwarp", "Ethernet");
  put("iwarp/node_type", "4: RNIC");
  put("a/device/numa_node", "1");
  put("b/device/numa_node", "-1");
  put("c/device/numa_node", "0");
  const std::vector<verbs::Port> ports = find({{"NCCL_IB_GID_INDEX", "3"}});
  ASSERT_EQ(ports.size(), 3U);
  EXPECT_TRUE(ports[0].is_usable() && ports[0].is_infiniband && !ports[0].is_near);
  EXPECT_EQ(ports[1].problem, "no subnet manager has set it up");
  EXPECT_EQ(ports[2].problem, "it is down");
  EXPECT_TRUE(ports[1].is_near && ports[2].is_near);
}

TEST_F(RdmaPorts, FollowNcclsList) {
  const auto allowed = [](const char* list) {
    const verbs::Options given = options({{"NCCL_IB_HCA", list}});
    return std::array{given.allows("mlx5_1", 1), given.allows("mlx5_1", 2),
                      given.allows("mlx5_10", 1)};
  };
  EXPECT_EQ(allowed(""), (std::array{true, true, true}));
  EXPECT_EQ(allowed("mlx5_1"), (std::array{true, true, true}));
  EXPECT_EQ(allowed("=mlx5_1"), (std::array{true, true, false}));
  EXPECT_EQ(allowed("^=mlx5_1:2"), (std::array{true, false, true}));
  EXPECT_EQ(allowed("=mlx5_1:2:0, mlx5_10::1:0"), (std::array{false, true, true}));
  EXPECT_EQ(allowed("^mlx5"), (std::array{false, false, false}));
}

TEST_F(RdmaPorts, TakeNcclsNumbersAndWarnOfBadOnes) {
  testing::internal::CaptureStderr();
  const verbs::Options given =
      options({{"NCCL_IB_TC", "0x60"}, {"NCCL_IB_SL", "16"}, {"NCCL_IB_PKEY", " 2 "}});
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::HasSubstr("NCCL_IB_SL=\"16\" is ignored"));
  EXPECT_EQ(std::tuple(given.traffic_class, given.service_level, given.pkey_index),
            std::tuple(96, 0, 2));
}

TEST(RdmaSetting, FollowsSennitsListBeforeNcclsSwitch) {
  EXPECT_TRUE(Settings::from({}).allow_rdma);
  EXPECT_FALSE(Settings::from({{"NCCL_IB_DISABLE", "1"}}).allow_rdma);
  EXPECT_FALSE(Settings::from({{"SENNIT_LINKS", "shm,tcp"}}).allow_rdma);
  const Settings only = Settings::from({{"SENNIT_LINKS", "rdma"}, {"NCCL_IB_DISABLE", "1"}});
  EXPECT_TRUE(only.allow_rdma && only.allow_tcp && !only.allow_shm);
}

}  // namespace
}  // namespace sennit::test
