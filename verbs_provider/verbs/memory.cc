// Memory regions, windows and device memory.

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "verbs_provider/memory/kernel.h"
#include "verbs_provider/memory/mapped_file.h"
#include "verbs_provider/memory/mappings.h"
#include "verbs_provider/memory/memory_hook.h"
#include "verbs_provider/memory/pin.h"
#include "verbs_provider/runtime/log.h"
#include "verbs_provider/verbs/operations.h"
#include "verbs_provider/verbs/resources.h"

namespace uroce::verbs_provider {
namespace {

static_assert(+roce::kLocalWrite == IBV_ACCESS_LOCAL_WRITE &&
              +roce::kRemoteWrite == IBV_ACCESS_REMOTE_WRITE &&
              +roce::kRemoteRead == IBV_ACCESS_REMOTE_READ &&
              +roce::kRemoteAtomic == IBV_ACCESS_REMOTE_ATOMIC &&
              +roce::kWindowBind == IBV_ACCESS_MW_BIND &&
              +roce::kZeroBased == IBV_ACCESS_ZERO_BASED &&
              roce::kRemoteFlush == kAccessFlushGlobal);

constexpr uint32_t kWritable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;
constexpr uint32_t kMaxDeviceMemoryAlignmentLog = 16;
// Hardware copies device memory in words of this size.
constexpr size_t kDeviceMemoryWord = 4;

class DeviceMemory : public VerbsObject<ibv_dm, Kind::kDm> {
 public:
  DeviceMemory(Context& context, size_t size, size_t alignment)
      : VerbsObject(context), size_(size), storage_(size + alignment) {
    data_ = storage_.data() + (-reinterpret_cast<uintptr_t>(storage_.data()) & (alignment - 1));
    context.device_memory_used() += size_;
  }
  ~DeviceMemory() override { owner().device_memory_used() -= size_; }

  // Null unless the whole range is inside.
  uint8_t* At(uint64_t offset, size_t length) const {
    return offset <= size_ && length <= size_ - offset ? data_ + offset : nullptr;
  }

 private:
  size_t size_;
  std::vector<uint8_t> storage_;
  uint8_t* data_;
};

// What the kernel pins for a registration: whole pages, however often they are pinned already.
Range PinnedPagesOf(const roce::Mapping& mapping) {
  return (mapping.access & IBV_ACCESS_ON_DEMAND) == 0 ? PagesOf(mapping.host, mapping.length)
                                                      : Range();
}

// It may take the loader's lock, so the caller must not have the mutex.
void PrepareToPin() {
  static std::atomic_flag warned;
  if (FollowMappings() || warned.test_and_set()) return;
  Say({"cannot-watch-libc",
       "cannot change the calls in libc, so an MR does not keep the pages that "
       "free() and realloc() give back"});
}

Pin::Handle PinPages(roce::Mapping& mapping) {
  const Range pages = PinnedPagesOf(mapping);
  Pin::Handle pin = pages.size != 0 ? Pin::Of(pages) : nullptr;
  mapping.pin = pin.get();
  return pin;
}

uint32_t AddKey(const Context& context, roce::KeyKind kind, const roce::Mapping& mapping) {
  return context.WithKeys([&](roce::KeyTable& keys) { return keys.Add(kind, mapping); });
}

std::optional<roce::KeyEntry> FindKey(const Context& context, uint32_t key) {
  return context.WithKeys([key](const roce::KeyTable& keys) {
    const roce::KeyEntry* entry = keys.Find(key);
    return entry != nullptr ? std::optional(*entry) : std::nullopt;
  });
}

// Returns false if a window is bound to it.
bool RemoveKey(const Context& context, uint32_t key) {
  const bool removed = context.WithKeys([key](roce::KeyTable& keys) { return keys.Remove(key); });
  context.AwaitDmas();
  return removed;
}

class Mr : public VerbsObject<VerbsMr, Kind::kMr> {
 public:
  Mr(Context& context, Pd& domain, roce::KeyKind kind, const roce::Mapping& mapping,
     DeviceMemory* memory, Pin::Handle pages)
      : VerbsObject(context),
        pd(&domain),
        pin(std::move(pages)),
        memory_(memory),
        key_(AddKey(context, kind, mapping)) {
    const bool is_null = kind == roce::KeyKind::kNullRegion;
    verbs = {{context.verbs(), &domain.verbs, nullptr, mapping.length, id(), key_,
              is_null ? 0 : context.attachment().keys->RemoteKeyOf(key_)},
             is_null ? VerbsMr::kNull : VerbsMr::kPlain,
             static_cast<int>(mapping.access)};
    if (pin != nullptr) SetLockedBytes(PinnedPagesOf(mapping).size);
  }
  ~Mr() override { SetLockedBytes(0); }

  uint64_t locked_bytes() const { return locked_bytes_; }
  void SetLockedBytes(uint64_t bytes) {
    owner().runtime().locked_bytes() += bytes - std::exchange(locked_bytes_, bytes);
  }

  roce::KeyEntry entry() const { return *FindKey(owner(), key_); }
  bool on_device_memory() const { return memory_.get() != nullptr; }
  bool InUse() const override { return entry().bound_windows > 0; }
  bool Uses(const Object& other) const override { return pd.Is(other) || memory_.Is(other); }
  std::string Name() const override { return NameOf(&verbs.mr); }

  Use<Pd> pd;
  Pin::Handle pin;
  std::unique_ptr<MappedFile> dmabuf;

 private:
  bool OnClose() override { return RemoveKey(owner(), key_); }

  Use<DeviceMemory> memory_;
  uint32_t key_;
  uint64_t locked_bytes_ = 0;
};

class Mw : public VerbsObject<ibv_mw, Kind::kMw> {
 public:
  Mw(Context& context, Pd& pd, ibv_mw_type type)
      : VerbsObject(context),
        pd_(&pd),
        key_(AddKey(
            context,
            type == IBV_MW_TYPE_1 ? roce::KeyKind::kWindowType1 : roce::KeyKind::kWindowType2,
            {.domain = pd.domain()})) {
    verbs = {context.verbs(), &pd.verbs, key_, id(), type};
  }

  bool Uses(const Object& other) const override {
    if (other.kind() != Kind::kMr) return pd_.Is(other);
    const auto window = FindKey(owner(), verbs.rkey);
    return window && window->region_key == static_cast<const Mr&>(other).entry().key;
  }
  std::string Name() const override { return NameOf(&verbs); }

 private:
  bool OnClose() override { return RemoveKey(owner(), key_); }

  Use<Pd> pd_;
  uint32_t key_;
};

// Faults the pages in, as pinning them would. Returns 0, or EFAULT where the kernel would.
int Populate(uintptr_t address, size_t length, bool writable) {
  const uintptr_t start = address & ~(PageSize() - 1);
  void* pages = reinterpret_cast<void*>(start);
  length += address - start;
  if (madvise(pages, length, writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0) return 0;
  // Before Linux 5.14, and under valgrind, all that can be checked is that the range is mapped.
  const bool unsupported = madvise(pages, 0, MADV_POPULATE_READ) != 0;
  const bool mapped = msync(pages, length, MS_ASYNC) == 0;
  if (unsupported && mapped) return 0;
  const char* fault = writable ? "writable, as the access flags need" : "readable";
  return Refuse(EFAULT, "the ", length - (address - start), " B at 0x", text::Hex(address),
                " are not all ", mapped ? fault : "mapped");
}

int CheckAccess(const pmd::Profile& profile, uint32_t access) {
  constexpr uint32_t kKnown =
      (IBV_ACCESS_HUGETLB * 2 - 1) | kAccessFlushGlobal | IBV_ACCESS_OPTIONAL_RANGE;
  if (CheckFlags(EINVAL, "access", access, kKnown) != 0) return EINVAL;
  if ((access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0 &&
      (access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    return Refuse(EINVAL, "IBV_ACCESS_REMOTE_",
                  (access & IBV_ACCESS_REMOTE_WRITE) != 0 ? "WRITE" : "ATOMIC",
                  " needs IBV_ACCESS_LOCAL_WRITE too");
  }
  if ((access & IBV_ACCESS_ON_DEMAND) != 0 && !profile.on_demand_paging) {
    return RefuseForProfile("on-demand paging");
  }
  return (access & kAccessFlushGlobal) != 0 && !profile.flush ? RefuseForProfile("flushes") : 0;
}

// A device ignores the optional flags that it lacks.
uint32_t EffectiveAccess(const pmd::Profile& profile, uint32_t access) {
  return profile.relaxed_ordering ? access : access & ~uint32_t{IBV_ACCESS_RELAXED_ORDERING};
}

// The checks of the kernel's ib_uverbs_reg_mr() and ib_umem_get(). Returns 0 or an errno.
int CheckRegistration(const pmd::Profile& profile, const roce::Mapping& mapping) {
  if (const int error = CheckAccess(profile, mapping.access); error != 0) return error;
  const bool on_demand = (mapping.access & IBV_ACCESS_ON_DEMAND) != 0;
  if (on_demand && mapping.host == 0 && mapping.length == SIZE_MAX) {
    if (mapping.start == 0 && (mapping.access & IBV_ACCESS_HUGETLB) == 0) return 0;
    return Refuse(EINVAL, "an implicit MR takes neither an iova nor IBV_ACCESS_HUGETLB");
  }
  // Linux counts pages, and an address within one counts as that page.
  if (mapping.length == 0 && (on_demand || mapping.host % PageSize() == 0)) {
    return Refuse(EINVAL, "the length is 0, so it has no page");
  }
  const uintptr_t end = mapping.host + mapping.length;
  if (end < mapping.host || end + PageSize() < end) {
    return Refuse(EINVAL, "the ", mapping.length, " B at 0x", text::Hex(mapping.host),
                  " run past the end of the address space");
  }
  if (CheckLimit("the length", mapping.length, "max_mr_size", profile.max_mr_size) != 0) {
    return EINVAL;
  }
  if (on_demand) return 0;
  PrepareToPin();
  const bool writable = (mapping.access & kWritable) != 0;
  if (writable && SharesADiskFile(PinnedPagesOf(mapping))) {
    return Refuse(EFAULT, "the ", mapping.length, " B at 0x", text::Hex(mapping.host),
                  " include a shared mapping of a disk file, which Linux does not pin for writing. "
                  "Map a file in /dev/shm, or use IBV_ACCESS_ON_DEMAND");
  }
  return Populate(mapping.host, mapping.length, writable);
}

// `replaced` are the locked bytes that the mapping takes the place of. It needs the mutex.
int CheckLockedMemory(const Context& context, const roce::Mapping& mapping, uint64_t replaced = 0) {
  const uint64_t limit = context.profile().locked_memory;
  const uint64_t locked = context.runtime().locked_bytes() - replaced;
  const uint64_t wanted = PinnedPagesOf(mapping).size;
  if (wanted <= limit - locked) return 0;
  // As in Linux, where a limit of 0 takes the right to lock memory away.
  return Refuse(limit == 0 ? EPERM : ENOMEM, "pinning ", wanted, " B beside the ", locked,
                " B that are pinned would pass the locked-memory limit of ", limit, " B");
}

int CheckRoomForKey(const Context& context) {
  if (!context.WithKeys([](const roce::KeyTable& keys) { return keys.full(); })) return 0;
  return Refuse(ENOMEM, "the process has all of its ", roce::KeyTable::kMaxKeys, " keys");
}

ibv_mr* AddMr(ibv_pd* verbs_pd, roce::KeyKind kind, roce::Mapping mapping, ibv_dm* dm = nullptr,
              Pin::Handle pin = {}) {
  Context& context = Context::Of(verbs_pd->context);
  const auto lock = context.Lock();
  Pd* pd = context.Find<Pd>(verbs_pd);
  auto* memory = context.Find<DeviceMemory>(dm);
  if (pd == nullptr) return Fail(RefuseUnknown("PD", EINVAL));
  if (dm != nullptr && memory == nullptr) return Fail(RefuseUnknown("device memory", EINVAL));
  if (CheckRoomForKey(context) != 0 ||
      (pin != nullptr && CheckLockedMemory(context, mapping) != 0)) {
    return nullptr;
  }
  mapping.domain = pd->domain();
  mapping.access = EffectiveAccess(context.profile(), mapping.access);
  Mr* mr = context.Create<Mr>(*pd, kind, mapping, memory, std::move(pin));
  return mr != nullptr ? &mr->verbs.mr : nullptr;
}

int CheckIova(const char* name, uint64_t start, uint64_t iova) {
  if (((start ^ iova) & (PageSize() - 1)) == 0) return 0;
  return Refuse(EINVAL, "the ", name, " 0x", text::Hex(start), " and the iova 0x", text::Hex(iova),
                " lie at different offsets in their pages");
}

ibv_mr* RegMr(ibv_pd* pd, void* address, size_t length, uint64_t iova, uint32_t access) {
  const auto host = reinterpret_cast<uintptr_t>(address);
  if (CheckIova("address", host, iova) != 0) return nullptr;
  roce::Mapping mapping{.access = access,
                        .start = (access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : iova,
                        .length = length,
                        .host = host};
  if (CheckRegistration(Context::Of(pd->context).profile(), mapping) != 0) return nullptr;
  Pin::Handle pin = PinPages(mapping);
  return AddMr(pd, roce::KeyKind::kRegion, mapping, nullptr, std::move(pin));
}

// The checks of the kernel's ib_umem_dmabuf_get(). Returns 0 or an errno.
int CheckDmabuf(const pmd::Profile& profile, int fd, uint64_t offset, size_t length) {
  // Libraries pass -1 to learn whether the verb exists.
  if (fd < 0) return Probe(EBADF, "descriptor ", fd, " is not open");
  struct stat file {};
  if (fstat(fd, &file) != 0) return Refuse(EBADF, "descriptor ", fd, " is not open");
  if (length == 0) return Refuse(EINVAL, "the length is 0, so it has no page");
  // Only a device's mmap() knows its size.
  const uint64_t size = S_ISCHR(file.st_mode) || S_ISBLK(file.st_mode) ? INT64_MAX : file.st_size;
  if (offset > size || length > size - offset) {
    return Refuse(EINVAL, "the ", length, " B at offset ", offset, " leave the ", size,
                  " B of descriptor ", fd);
  }
  return CheckLimit("the length", length, "max_mr_size", profile.max_mr_size);
}

// Any descriptor that can be mapped stands in for a dma-buf, so that no GPU is needed.
ibv_mr* RegDmabufMr(ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int fd,
                    uint32_t access) {
  constexpr uint32_t kAllowed = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC |
                                IBV_ACCESS_RELAXED_ORDERING;
  const pmd::Profile& profile = Context::Of(pd->context).profile();
  if (!profile.dmabuf) {
    return Fail(fd < 0 ? Probe(EOPNOTSUPP, "the profile has no dma-bufs")
                       : RefuseForProfile("dma-bufs"));
  }
  if (CheckIova("offset", offset, iova) != 0 ||
      CheckFlags(EINVAL, "access", access, kAllowed) != 0 || CheckAccess(profile, access) != 0 ||
      CheckDmabuf(profile, fd, offset, length) != 0) {
    return nullptr;
  }
  const bool writable = (access & kWritable) != 0;
  std::unique_ptr<MappedFile> file = MappedFile::Of(fd, {offset, length}, writable);
  if (const int error = errno; file == nullptr) {
    return Fail(error == ENOMEM ? ENOMEM : EINVAL, "descriptor ", fd, " cannot be mapped for ",
                writable ? "writing" : "reading", " (", std::strerror(error),
                "), and the device has no other way to its memory");
  }
  ibv_mr* mr =
      AddMr(pd, roce::KeyKind::kRegion,
            {.access = access, .start = iova, .length = length, .host = file->first_byte()});
  if (mr == nullptr) return nullptr;
  Unwrap<Mr>(mr).verbs.type = VerbsMr::kDmabuf;
  Unwrap<Mr>(mr).dmabuf = std::move(file);
  return mr;
}

ibv_mr* AllocNullMr(ibv_pd* pd) {
  if (!Context::Of(pd->context).profile().null_mr) return Fail(RefuseForProfile("null MRs"));
  return AddMr(pd, roce::KeyKind::kNullRegion, {.access = roce::kLocalWrite, .length = SIZE_MAX});
}

int ReregMr(ibv_mr* verbs, int flags, ibv_pd* new_pd, void* address, size_t length,
            uint32_t access) {
  Context& context = Context::Of(verbs->context);
  auto lock = context.Lock();
  Mr* mr = context.Find<Mr>(verbs);
  if (mr == nullptr) return RefuseUnknown("MR");
  Pd* pd = (flags & IBV_REREG_MR_CHANGE_PD) != 0 ? context.Find<Pd>(new_pd) : mr->pd.get();
  if (pd == nullptr) return RefuseUnknown("PD", EINVAL);
  if (mr->on_device_memory()) return Refuse(EINVAL, "an MR of device memory cannot be changed");

  const roce::Mapping before = mr->entry();
  roce::Mapping mapping = before;
  mapping.domain = pd->domain();
  if ((flags & IBV_REREG_MR_CHANGE_ACCESS) != 0)
    mapping.access = EffectiveAccess(context.profile(), access);
  if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0) {
    mapping.start = mapping.host = reinterpret_cast<uintptr_t>(address);
    mapping.length = length;
  }
  if ((mapping.access & IBV_ACCESS_ZERO_BASED) != 0) mapping.start = 0;
  const Use kept(mr);
  Use next_pd(pd);
  // As in mlx5, the MR keeps its pages unless they have to be pinned in another way.
  const bool pins_anew = (flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0 ||
                         ((mapping.access ^ before.access) & IBV_ACCESS_ON_DEMAND) != 0 ||
                         ((mapping.access & kWritable) != 0 && (before.access & kWritable) == 0);
  // Faulting the pages in can take seconds.
  lock.unlock();
  const int refusal = pins_anew ? CheckRegistration(context.profile(), mapping)
                                : CheckAccess(context.profile(), mapping.access);
  Pin::Handle pin = refusal == 0 && pins_anew ? PinPages(mapping) : nullptr;
  lock.lock();
  if (refusal != 0) return refusal;
  // Another thread may have changed it meanwhile.
  if (!pins_anew && mr->pin.get() != mapping.pin) return RefuseInUse(*mr);
  if (const int error = CheckLockedMemory(context, mapping, mr->locked_bytes()); error != 0) {
    return error;
  }
  const uint32_t key = mr->entry().key;
  const auto remap = [&](roce::KeyTable& keys) { return keys.Remap(key, mapping); };
  if (!context.WithKeys(remap)) return RefuseInUse(*mr);
  context.AwaitDmas();
  if (pins_anew) mr->pin = std::move(pin);
  mr->SetLockedBytes(PinnedPagesOf(mapping).size);
  mr->pd = std::move(next_pd);
  ShowReregistered(*mr, *pd, mapping.length);
  mr->verbs.access = static_cast<int>(mapping.access);
  return 0;
}

// The errors are those of the man page.
int AdviseMr(ibv_pd* verbs_pd, uint32_t advice, uint32_t flags, ibv_sge* list, uint32_t count) {
  if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT) {
    return Refuse(EOPNOTSUPP, "advice ", advice, " is unknown");
  }
  const bool writable = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
  Context& context = Context::Of(verbs_pd->context);
  auto lock = context.Lock();
  const Pd* pd = context.Find<Pd>(verbs_pd);
  if (!context.profile().on_demand_paging) return RefuseForProfile("on-demand paging");
  if (pd == nullptr) return RefuseUnknown("PD", EINVAL);
  if (count == 0) return Refuse(EINVAL, "num_sge is 0");
  if (CheckFlags(EINVAL, "flags", flags, IBV_ADVISE_MR_FLAG_FLUSH) != 0) return EINVAL;
  const auto domain = pd->domain();
  lock.unlock();
  for (const ibv_sge& sge : std::span(list, count)) {
    const auto refuse = [&sge](int error, const char* reason) {
      return Refuse(error, sge.length, " B at 0x", text::Hex(sge.addr), " with lkey 0x",
                    text::Hex(sge.lkey), ": ", reason);
    };
    const auto region = FindKey(context, sge.lkey);
    if (!region || region->kind != roce::KeyKind::kRegion) {
      return refuse(ENOENT, "no MR has that key");
    }
    if ((region->access & IBV_ACCESS_ON_DEMAND) == 0) {
      return refuse(EINVAL, "the MR lacks IBV_ACCESS_ON_DEMAND");
    }
    if (region->domain != domain) return refuse(EPERM, "the MR belongs to another PD");
    if (writable && (region->access & kWritable) == 0) {
      return refuse(EPERM, "the MR lacks IBV_ACCESS_LOCAL_WRITE");
    }
    if (!roce::Covers(*region, sge.addr, sge.length)) return refuse(EFAULT, "it leaves the MR");
    if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT) continue;
    const int error = Populate(region->host + (sge.addr - region->start), sge.length, writable);
    if (error != 0 && (flags & IBV_ADVISE_MR_FLAG_FLUSH) != 0) return Refuse(error);
  }
  return 0;
}

ibv_mw* AllocMw(ibv_pd* verbs_pd, ibv_mw_type type) {
  Context& context = Context::Of(verbs_pd->context);
  const auto lock = context.Lock();
  Pd* pd = context.Find<Pd>(verbs_pd);
  if (pd == nullptr) return Fail(RefuseUnknown("PD", EINVAL));
  if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2) {
    return Fail(EINVAL, "type ", type, " is neither IBV_MW_TYPE_1 nor IBV_MW_TYPE_2");
  }
  if (CheckRoomForKey(context) != 0) return nullptr;
  Mw* mw = context.Create<Mw>(*pd, type);
  return mw != nullptr ? &mw->verbs : nullptr;
}

int CheckCopy(const uint8_t* inside, uint64_t offset, size_t length) {
  if (inside != nullptr && (offset | length) % kDeviceMemoryWord == 0) return 0;
  return Refuse(inside == nullptr ? EFAULT : EINVAL, "the ", length, " B at offset ", offset,
                inside == nullptr ? " leave the device memory" : " are not whole 4-byte words");
}

// Under every lane's lock, so that a copy never sees half of an atomic or a packet.
int CopyToDm(ibv_dm* dm, uint64_t offset, const void* from, size_t length) {
  const auto lock = Context::Of(dm->context).Lock();
  const std::lock_guard lanes_lock(Context::Of(dm->context).lanes());
  uint8_t* to = Unwrap<DeviceMemory>(dm).At(offset, length);
  if (const int error = CheckCopy(to, offset, length); error != 0) return error;
  std::copy_n(static_cast<const uint8_t*>(from), length, to);
  return 0;
}

int CopyFromDm(void* to, ibv_dm* dm, uint64_t offset, size_t length) {
  const auto lock = Context::Of(dm->context).Lock();
  const std::lock_guard lanes_lock(Context::Of(dm->context).lanes());
  const uint8_t* from = Unwrap<DeviceMemory>(dm).At(offset, length);
  if (const int error = CheckCopy(from, offset, length); error != 0) return error;
  std::copy_n(from, length, static_cast<uint8_t*>(to));
  return 0;
}

ibv_dm* AllocDm(ibv_context* verbs, ibv_alloc_dm_attr* attributes) {
  const size_t size = attributes->length;
  Context& context = Context::Of(verbs);
  const uint64_t total = context.profile().max_dm_size;
  if (total == 0) return Fail(RefuseForProfile("device memory"));
  if (size == 0) return Fail(EINVAL, "the length is 0");
  if (CheckFlags(EINVAL, "comp_mask", attributes->comp_mask, 0) != 0 ||
      CheckLimit("the length", size, "max_dm_size", total) != 0 ||
      CheckLimit("log_align_req", attributes->log_align_req, "limit",
                 kMaxDeviceMemoryAlignmentLog) != 0) {
    return nullptr;
  }
  const auto lock = context.Lock();
  if (size > total - context.device_memory_used()) {
    return Fail(ENOMEM, size, " B more beside the ", context.device_memory_used(),
                " B in use would pass the device's max_dm_size of ", total);
  }
  const size_t alignment = std::max(size_t{1} << attributes->log_align_req, pmd::kCacheLine);
  auto* memory = context.Create<DeviceMemory>(size, alignment);
  if (memory == nullptr) return nullptr;
  memory->verbs = {verbs, kVerb<"memcpy_to_dm", CopyToDm>, kVerb<"memcpy_from_dm", CopyFromDm>,
                   IBV_DM_MASK_HANDLE, memory->id()};
  return &memory->verbs;
}

ibv_mr* RegDmMr(ibv_pd* pd, ibv_dm* dm, uint64_t offset, size_t length, uint32_t access) {
  const uint8_t* data = Unwrap<DeviceMemory>(dm).At(offset, length);
  if (data == nullptr) {
    return Fail(EINVAL, "the ", length, " B at offset ", offset, " leave the device memory");
  }
  if (CheckAccess(Context::Of(pd->context).profile(), access) != 0) return nullptr;
  if ((access & (IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND)) != IBV_ACCESS_ZERO_BASED) {
    return Fail(EINVAL, "device memory needs IBV_ACCESS_ZERO_BASED, and no IBV_ACCESS_ON_DEMAND");
  }
  return AddMr(pd, roce::KeyKind::kRegion,
               {.access = access, .length = length, .host = reinterpret_cast<uintptr_t>(data)}, dm);
}

}  // namespace

void ProvideMemoryVerbs(Library& library) {
  library.Provide<"reg_mr", RegMr>();
  library.Provide<"reg_dmabuf_mr", RegDmabufMr>();
  library.Provide<"alloc_null_mr", AllocNullMr>();
  library.Provide<"rereg_mr", ReregMr>();
  library.Provide<"dereg_mr", Context::Destroy<Mr, ibv_mr>>();
  library.Provide<"advise_mr", AdviseMr>();
  library.Provide<"alloc_mw", AllocMw>();
  library.Provide<"dealloc_mw", Context::Destroy<Mw, ibv_mw>>();
  library.Provide<"alloc_dm", AllocDm>();
  library.Provide<"free_dm", Context::Destroy<DeviceMemory, ibv_dm>>();
  library.Provide<"reg_dm_mr", RegDmMr>();
}

}  // namespace uroce::verbs_provider
