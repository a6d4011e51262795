// The plugin's entry: it registers with libibverbs, claims the uroce devices and opens them.

#include <unistd.h>

#include <algorithm>
#include <thread>

#include "roce/text.h"
#include "verbs_provider/process/symbols.h"
#include "verbs_provider/shim/event_socket.h"
#include "verbs_provider/strict/sanitizer.h"
#include "verbs_provider/verbs/context.h"
#include "verbs_provider/verbs/operations.h"

namespace uroce::verbs_provider {
namespace {

std::optional<uint32_t> IndexOf(std::string_view device_name) {
  uint32_t index = 0;
  if (!device_name.starts_with("uroce") || !text::ParseInteger(device_name.substr(5), &index)) {
    return std::nullopt;
  }
  return index;
}

bool MatchDevice(SysfsDevice* sysfs) { return IndexOf(sysfs->device_name).has_value(); }

VerbsDevice* AllocDevice(SysfsDevice* /*sysfs*/) {
  VerbsDevice& device = (new Padded<VerbsDevice>)->verbs;
  device.core_support = kCoreSupportsOptionalAccess;
  return &device;
}

void FreeDevice(VerbsDevice* device) { delete reinterpret_cast<Padded<VerbsDevice>*>(device); }

void FreeContext(ibv_context* context) {
  const KeptErrno kept;
  const Uncancellable uncancellable;
  ContextBlock* block = ContextBlock::Of(context);
  delete block->owner;
  Library::Of(context->device).DeleteContext(block);
}

void ProvideVerbs(Library& library) {
  library.Provide("free_context", FreeContext);
  for (const auto provide :
       {ProvideDeviceVerbs, ProvideDomainVerbs, ProvideMemoryVerbs, ProvideCqVerbs, ProvideSrqVerbs,
        ProvideAddressVerbs, ProvideQpVerbs, ProvideQpAttributeVerbs, ProvidePostVerbs}) {
    provide(library);
  }
}

verbs_context* OpenContext(ibv_device* device, int command_fd) {
  pmd::Descriptor command(command_fd);
  Library& library = Library::Of(device);
  static shim::Hooks* const shim = FindShim();
  if (shim == nullptr) return Fail(ENODEV, "LD_PRELOAD lacks uroce's shim: use `uroce run`");
  if (!library.Prepare(device, ProvideVerbs)) {
    return Fail(EOPNOTSUPP, "uroce does not know this libibverbs");
  }
  shim->relay_signals();
  std::shared_ptr<Runtime> runtime = Runtime::Acquire();
  // That has said why already.
  if (runtime == nullptr) return Fail(Probe(errno, "the engine cannot be used"));
  // Only a process that has attached knows of faults.
  const WatchedCall call("open_device");
  if (const int error = InjectedFailure(call); error != 0) return Fail(error);
  const uint32_t index = IndexOf(device->name).value_or(pmd::kMaxDevices);
  if (index >= runtime->attachment().devices) return Fail(ENODEV, "the engine has no such device");
  pmd::Descriptor async_socket(OpenEventSocket());
  if (!async_socket.valid()) return nullptr;

  ContextBlock* block = library.NewContext(device, command.Release());
  if (block == nullptr) return nullptr;
  ibv_context& context = block->extended.context;
  context.async_fd = async_socket.Release();
  // As on hardware, one for each CPU. They make no difference here.
  context.num_comp_vectors = std::max(static_cast<int>(std::thread::hardware_concurrency()), 1);
  Watcher* watcher = strict::Sanitizer::Of(*runtime);
  block->owner = new Context(context, index, std::move(runtime), watcher);
  library.ChooseSysfsForGids(context);
  return static_cast<verbs_context*>(library.StartOf(block));
}

verbs_context* AllocContext(ibv_device* device, int command_fd, void* /*private_data*/) {
  KeptErrno kept;
  verbs_context* context = OpenContext(device, command_fd);
  if (const int error = errno; context == nullptr) {
    ReportRefusal(NameOf(device), "open_device", error);
    kept.Replace(error);
  }
  return context;
}

constexpr DriverHead kHead{.name = "uroce",
                           .min_kernel_abi = 0,
                           .max_kernel_abi = UINT32_MAX,
                           .match_device = MatchDevice,
                           .alloc_context = AllocContext};

[[gnu::constructor]] void Register() {
  Library::RegisterDriver(kHead, {AllocDevice, FreeDevice});
  if (auto* shim = FindSymbol<shim::Hooks>(shim::kHooksSymbol)) shim->register_driver = Register;
}

}  // namespace
}  // namespace uroce::verbs_provider
