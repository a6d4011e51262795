#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "roce/time.h"

// Sizes, rates and times, as people type and read them.
namespace uroce::roce {

// A quantity, or what is wrong with its text. The error quotes the text and says what to give
// instead; the caller adds the place.
template <typename T>
struct Parsed {
  T value{};  // Zero after an error, and never negative.
  std::string error;

  bool ok() const { return error.empty(); }
};

// A plain number: "3", "0.5", "1e-4", "10_000".
Parsed<double> ParseNumber(std::string_view text);

// Bits a second: "100G", "100 Gbps", "100Gb/s", "25 Gbit/s", "1.5 GB/s", "1e9".
Parsed<double> ParseRate(std::string_view text);

// "500ns", "1us", "1 µs", "2.5 ms", "1s", "2 min", "1h". Only 0 needs no unit.
Parsed<Duration> ParseDuration(std::string_view text);

// "1500", "1500 B", "22.4KB", "4KiB", "64K". As for dd, KB is 1000 and both KiB and K are 1024.
Parsed<uint64_t> ParseBytes(std::string_view text);

// From 0 to 1: "1%", "1 %", "0.01", "1e-4", "1/256", "50 ppm".
Parsed<double> ParseShare(std::string_view text);

// These round to three significant digits, unless told otherwise. The parsers read what they write.
std::string FormatNumber(double number, int digits = 3);  // "0.5", "97.6", "1500".
std::string FormatBytes(double bytes);                    // "512 B", "22.4 kB".
std::string FormatRate(double bits_per_second);           // "97.6 Gb/s", "100 Gb/s".
// "1.25 µs", "2 s".
std::string FormatDuration(std::chrono::duration<double, std::nano> time, int digits = 3);

// For a narrow column: "950", "1.25k", "300M".
std::string FormatCount(double count);

}  // namespace uroce::roce
