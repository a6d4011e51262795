#pragma once

#include <string>
#include <string_view>

#include "pmd/ipc/os/descriptor.h"

// The files that users ask uroce to write. Each is locked while it is open, so two writers that
// would spoil one file meet here, by whatever paths they reach it. A failure sets errno.
namespace uroce::pmd {

enum class Readers : bool { kAsUmask, kOnlyOwner };

// Opens or makes a file for one writer, and leaves what it holds.
// EBUSY: it has another writer. EACCES, for kOnlyOwner: also if another user has planted it.
Descriptor ReserveOutput(const std::string& path, Readers readers);

// Opens or makes a file to which several writers may append.
// EBUSY: ReserveOutput() has given it to one.
Descriptor ReserveLog(const std::string& path);

// Makes a file from ReserveOutput() as if it were new.
bool EmptyOutput(const Descriptor& file, Readers readers);

bool WriteAll(const Descriptor& file, std::string_view bytes);

// ErrorText() for the failures above.
std::string OutputErrorText(int error);

}  // namespace uroce::pmd
