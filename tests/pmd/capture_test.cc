#include "pmd/engine/capture.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <pcap/pcap.h>
#include <sys/stat.h>

#include <filesystem>
#include <future>

namespace uroce::pmd {
namespace {

class CaptureTest : public testing::Test {
 protected:
  CaptureTest() { EXPECT_NE(mkdtemp(folder_.data()), nullptr); }
  ~CaptureTest() override { std::filesystem::remove_all(folder_); }

  std::string path() const { return folder_ + "/t.pcap"; }

  // Frame N starts with N, and has a size of its own.
  static std::vector<uint8_t> NumberedFrame(uint32_t number) {
    std::vector<uint8_t> frame(1000 + number % 7, 0xAB);
    roce::StoreRaw(frame.data(), number);
    return frame;
  }

  static void RecordRange(Capture& capture, uint32_t first, uint32_t end) {
    for (uint32_t number = first; number < end; ++number) capture.Record(NumberedFrame(number));
  }

  // How many frames libpcap finds before the file ends, each of which must be the next.
  uint32_t CountFramesInOrder() const {
    char error[PCAP_ERRBUF_SIZE] = "";
    const std::unique_ptr<pcap_t, decltype(&pcap_close)> file(
        pcap_open_offline(path().c_str(), error), pcap_close);
    EXPECT_STREQ(error, "");
    uint32_t count = 0;
    pcap_pkthdr* header = nullptr;
    const uint8_t* data = nullptr;
    while (file != nullptr && pcap_next_ex(file.get(), &header, &data) == 1) {
      EXPECT_TRUE(std::ranges::equal(roce::Bytes(data, header->caplen), NumberedFrame(count++)));
    }
    return count;
  }

 private:
  std::string folder_ = testing::TempDir() + "uroce-capture.XXXXXX";
};

TEST_F(CaptureTest, AStalledFileHoldsUpRecordingOnlyOnceTheBufferIsFullAndLosesNothing) {
  using namespace std::chrono_literals;
  ASSERT_EQ(mkfifo(path().c_str(), 0600), 0);
  const Descriptor never_read(open(path().c_str(), O_RDONLY | O_NONBLOCK));
  std::unique_ptr<Capture> capture = Capture::Open(path(), false).value();
  std::promise<void> past_the_pipe;
  std::future<void> recorded = std::async(std::launch::async, [&] {
    RecordRange(*capture, 0, 2'000);
    past_the_pipe.set_value();
    RecordRange(*capture, 2'000, 20'000);
  });
  EXPECT_EQ(past_the_pipe.get_future().wait_for(30s), std::future_status::ready);
  EXPECT_EQ(recorded.wait_for(100ms), std::future_status::timeout);

  std::future<uint32_t> frames =
      std::async(std::launch::async, [&] { return CountFramesInOrder(); });
  recorded.wait();
  capture.reset();
  EXPECT_EQ(frames.get(), 20'000);
}

TEST_F(CaptureTest, KeepsTheFramesThatComeWhileTheFileIsConverted) {
  const std::unique_ptr<Capture> capture = Capture::Open(path(), false).value();
  RecordRange(*capture, 0, 10'000);
  ASSERT_TRUE(capture->PrepareForMarks().ok());
  RecordRange(*capture, 10'000, 20'000);
  ASSERT_TRUE(capture->Flush().ok());
  EXPECT_EQ(CountFramesInOrder(), 20'000);
  // The file that took the place of the first is reserved too.
  EXPECT_FALSE(Capture::Open(path(), false).ok());
}

}  // namespace
}  // namespace uroce::pmd
