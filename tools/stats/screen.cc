#include "tools/stats/screen.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <string_view>

#include "pmd/ipc/os/clock.h"

namespace uroce::stats {
namespace {

// The alternate screen, the cursor, and the wrapping of long lines.
constexpr std::string_view kEnter = "\x1B[?1049h\x1B[?25l\x1B[?7l";
constexpr std::string_view kLeave = "\x1B[?7h\x1B[?25h\x1B[?1049l";

// For the signal handlers.
termios original_mode;
volatile std::sig_atomic_t taken = 0;

bool Write(std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(STDOUT_FILENO, text.data(), text.size()));
    if (written <= 0) return false;
    text.remove_prefix(written);
  }
  return true;
}

void Take() {
  termios mode = original_mode;
  mode.c_lflag &= ~(ICANON | ECHO);
  mode.c_cc[VMIN] = 1;
  mode.c_cc[VTIME] = 0;
  tcsetattr(STDIN_FILENO, TCSANOW, &mode);
  taken = 1;
  Write(kEnter);
}

void GiveBack() {
  if (taken == 0) return;
  taken = 0;
  Write(kLeave);
  tcsetattr(STDIN_FILENO, TCSAFLUSH, &original_mode);
}

void Mask(int how, int number) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, number);
  sigprocmask(how, &set, nullptr);
}

// Lets the signal do what it would have done. Only a stop returns from that.
void OnSignal(int number) {
  const int saved_errno = errno;
  const bool was_taken = taken != 0;
  GiveBack();
  std::signal(number, SIG_DFL);
  Mask(SIG_UNBLOCK, number);
  std::raise(number);
  std::signal(number, OnSignal);
  if (was_taken) Take();
  errno = saved_errno;
}

}  // namespace

bool Screen::IsAvailable() {
  const char* kind = std::getenv("TERM");
  return isatty(STDIN_FILENO) != 0 && isatty(STDOUT_FILENO) != 0 &&
         (kind == nullptr || std::string_view(kind) != "dumb");
}

Screen::Screen() {
  tcgetattr(STDIN_FILENO, &original_mode);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP}) {
    if (std::signal(number, OnSignal) == SIG_IGN) std::signal(number, SIG_IGN);
  }
  // It arrives only in Wait(), so that none is missed just before.
  Mask(SIG_BLOCK, SIGWINCH);
  std::signal(SIGWINCH, [](int) {});
  Take();
}

Screen::~Screen() { GiveBack(); }

Screen::Size Screen::size() {
  winsize size{};
  const bool known = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col * size.ws_row > 0;
  return known ? Size{size.ws_col, size.ws_row} : Size{80, 24};
}

bool Screen::Show(const std::vector<std::string>& lines) {
  // A line is erased first: at the margin, erasing after it would take its last letter.
  std::string text = "\x1B[H";
  for (const std::string& line : lines) {
    text.append(&line == lines.data() ? "" : "\r\n").append("\x1B[K").append(line);
  }
  return Write(text);
}

bool Screen::Wait(roce::Time deadline, std::string& keys) {
  const int64_t left = std::max<int64_t>((deadline - pmd::Now()).count(), 0);
  const timespec timeout{left / 1'000'000'000, left % 1'000'000'000};
  sigset_t none;
  sigemptyset(&none);
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  keys.clear();
  if (ppoll(&input, 1, &timeout, &none) <= 0) return true;
  char typed[256];
  const ssize_t count = read(STDIN_FILENO, typed, sizeof typed);
  if (count > 0) keys.assign(typed, count);
  return count > 0;
}

}  // namespace uroce::stats
