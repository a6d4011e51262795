#pragma once

#include "tests/data_checker/control_socket.h"
#include "tests/data_checker/options.h"

namespace uroce::tests {

// Each runs its side of one mode, and returns only if every check passed.
void RunMixed(const Options& options, const ControlSocket& control);
void RunBulk(const Options& options, const ControlSocket& control);
void RunExit(const Options& options, const ControlSocket& control);
void RunAtomics(const Options& options, const ControlSocket& control, const Rendezvous& rendezvous);
void RunSharedXrc(Options options, const ControlSocket& control);

}  // namespace uroce::tests
