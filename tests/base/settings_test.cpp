#include "base/settings.hpp"

#include <gmock/gmock.h>

#include "sennit/error.hpp"

namespace sennit {
namespace {

TEST(Settings, IgnoreSpacesQuotesAndCase) {
  const Settings settings = Settings::from({{"SENNIT_LOG", " \"Info\"\r"},
                                            {"SENNIT_LINKS", "'TCP'"},
                                            {"SENNIT_CUDA_PATHS", "staged, NCCL"},
                                            {"SENNIT_PORTS", " 40000 - 40100 "},
                                            {"SENNIT_WARN_SECONDS", "0.5"},
                                            {"SENNIT_UNREACHABLE_SECONDS", "1e30"},
                                            {"SENNIT_REPLACE", "Yes"}});
  EXPECT_EQ(settings.log.level, LogLevel::info);
  EXPECT_TRUE(settings.allow_tcp && !settings.allow_shm);
  EXPECT_TRUE(settings.allow_staged && settings.allow_nccl && !settings.allow_device);
  EXPECT_EQ(settings.first_port, 40000);
  EXPECT_EQ(settings.last_port, 40100);
  EXPECT_EQ(settings.warn_after, 500ms);
  EXPECT_EQ(settings.unreachable_after, kForever);
}

TEST(Settings, TakeAFolderForTheRecordAndNoSwitch) {
  EXPECT_EQ(Settings::from({{"SENNIT_RECORD", "~/a b"}, {"HOME", "/h"}}).record, "/h/a b");
  EXPECT_EQ(Settings::from({{"SENNIT_RECORD", "off"}}).record, "");
  EXPECT_THROW(Settings::from({{"SENNIT_RECORD", "1"}}), Error);
}

TEST(Settings, EmptyMeansUnset) {
  EXPECT_EQ(Settings::from({{"SENNIT_LINKS", ""}, {"SENNIT_PORTS", " '' "}}), Settings());
}

TEST(Settings, OwnNamesOverrideOtherLibraries) {
  Environment environment{
      {"NCCL_SOCKET_IFNAME", "ib"}, {"NCCL_HOSTID", "a"}, {"NCCL_DEBUG", "INFO"}};
  Settings settings = Settings::from(environment);
  EXPECT_EQ(settings.interfaces, "ib");
  EXPECT_FALSE(settings.interfaces_are_strict());
  EXPECT_EQ(settings.host, "a");
  EXPECT_EQ(settings.log.level, LogLevel::info);
  environment.insert({{"SENNIT_INTERFACES", "eth"}, {"SENNIT_HOST", "b"}, {"SENNIT_LOG", "error"}});
  settings = Settings::from(environment);
  EXPECT_EQ(settings.interfaces, "eth");
  EXPECT_TRUE(settings.interfaces_are_strict());
  EXPECT_EQ(settings.host, "b");
  EXPECT_EQ(settings.log.level, LogLevel::error);
}

TEST(Settings, ABadValueIsRefusedByName) {
  const std::vector<Environment::value_type> bad{
      {"SENNIT_LOG", "loud"},        {"SENNIT_LINKS", "pigeon"},     {"SENNIT_LINKS", ","},
      {"SENNIT_PORTS", "70000"},     {"SENNIT_PORTS", "9-8"},        {"SENNIT_WARN_SECONDS", "0"},
      {"SENNIT_WARN_SECONDS", "5s"}, {"SENNIT_WARN_SECONDS", "nan"}, {"SENNIT_REPLACE", "maybe"}};
  for (const auto& variable : bad) {
    EXPECT_THAT([&] { Settings::from({variable}); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(variable.first)));
  }
}

TEST(Settings, AnUnknownNameIsReportedAsText) {
  testing::internal::CaptureStderr();
  Settings::from({{"SENNIT_LNIKS\x1b", "tcp"}});
  const std::string warning = testing::internal::GetCapturedStderr();
  EXPECT_THAT(warning, testing::HasSubstr("SENNIT_LNIKS"));
  EXPECT_THAT(warning, testing::Not(testing::HasSubstr("\x1b")));
}

}  // namespace
}  // namespace sennit
