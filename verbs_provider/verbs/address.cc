#include "verbs_provider/verbs/address.h"

#include <cstring>

#include "pmd/ipc/os/shortage.h"
#include "roce/wire/traffic_class.h"
#include "verbs_provider/runtime/log.h"
#include "verbs_provider/verbs/operations.h"

namespace uroce::verbs_provider {
namespace {

ibv_ah* CreateAh(ibv_pd* verbs_pd, ibv_ah_attr* attributes) {
  Context& context = Context::Of(verbs_pd->context);
  roce::Path path;
  if (ResolvePath(context, *attributes, "ibv_create_ah", path) != 0) return nullptr;
  const auto lock = context.Lock();
  Pd* pd = context.Find<Pd>(verbs_pd);
  if (pd == nullptr) return Fail(RefuseUnknown("PD", EINVAL));
  Ah* ah = context.Create<Ah>(*pd, path);
  if (ah == nullptr) return nullptr;
  ah->UseGid(attributes->grh.sgid_index);
  return &ah->verbs;
}

int CheckAddressVector(const ibv_ah_attr& attributes, const pmd::DeviceState& device) {
  const ibv_global_route& grh = attributes.grh;
  if (attributes.is_global == 0) {
    return Refuse(EINVAL,
                  "RoCE needs ah_attr.is_global and a GID, as the port's "
                  "IBV_QPF_GRH_REQUIRED says");
  }
  if (attributes.port_num != kPortNumber) {
    return Refuse(EINVAL, "ah_attr.port_num is ", attributes.port_num, ", and the only port is 1");
  }
  if (roce::Gid::FromBytes(grh.dgid.raw).IsZero()) return Refuse(EINVAL, "grh.dgid is all zero");
  if (grh.sgid_index >= device.gid_table_length()) {
    return Refuse(EINVAL, "grh.sgid_index is ", grh.sgid_index, ", and the GID table has ",
                  device.gid_table_length(), " entries");
  }
  return 0;
}

std::string WhyNoPath(int error, const roce::Gid& source, const roce::Gid& destination) {
  if (error == ENODATA) return "that entry of the GID table is empty";
  if (error == EINVAL && source.IsIpv4() != destination.IsIpv4()) {
    return "one is an IPv4 address and the other IPv6";
  }
  if (error != ETIMEDOUT) return pmd::ErrorText(error);
  return destination.IsLinkLocal()
             ? "nobody on this link has that address, and a link-local GID crosses no router"
             : "nobody answers for that address";
}

pmd::Answer<pmd::ResolvePath::Reply> AskForPath(const Context& context,
                                                const pmd::ResolvePath& request) {
  auto answer = context.engine().Call(request);
  if (answer.error != 0 || answer.descriptors.empty()) return answer;
  const Uncancellable uncancellable;
  answer = pmd::Channel(std::move(answer.descriptors.front())).AwaitReply<pmd::ResolvePath>();
  if (answer.error == ECONNRESET) answer.error = EIO;
  return answer;
}

pmd::DeviceState StateOf(const Context& context) {
  const auto lock = context.Lock();
  return context.device_state();
}

}  // namespace

int ResolvePath(const Context& context, const ibv_ah_attr& attributes, const std::string& user,
                roce::Path& path) {
  const ibv_global_route& grh = attributes.grh;
  const roce::Gid destination = roce::Gid::FromBytes(grh.dgid.raw);
  const pmd::DeviceState device = StateOf(context);
  if (const int error = CheckAddressVector(attributes, device); error != 0) return error;
  const roce::Gid& source = device.GidAt(grh.sgid_index).gid;
  if (device.IsRoceV1(grh.sgid_index) && !source.IsZero()) {
    Say({"roce-v1-gid",
         text::StrCat(user, ": GID ", grh.sgid_index,
                      " is a RoCE v1 entry, so nothing sent from it "
                      "is answered. GID ",
                      grh.sgid_index + 1, " has the same address for RoCE v2"),
         {{"gid_index", grh.sgid_index}}});
    // With no source address it takes no packet either.
    path = {{.destination = destination}, device.active_mtu(), pmd::kNoDevice};
    return 0;
  }
  const auto answer =
      AskForPath(context, {context.device(), device.SlotOfGid(grh.sgid_index), destination});
  if (answer.error == EIO) return Refuse(EIO);
  if (answer.error != 0) {
    return Refuse(answer.error, "no path from GID ", grh.sgid_index, " of port 1 to ",
                  destination.ToString(), ": ", WhyNoPath(answer.error, source, destination));
  }

  const pmd::Route& route = answer.reply.route;
  path = {route.envelope, answer.reply.active_mtu, answer.reply.destination_device, route.local};
  roce::Envelope& envelope = path.envelope;
  envelope.traffic_class = grh.traffic_class;
  envelope.flow_label = grh.flow_label & 0xFFFFF;
  // Many programs pass 1, and still cross routers on Linux, which uses the route's limit.
  if (grh.hop_limit > (destination.IsMulticast() ? 0 : 1)) envelope.hop_limit = grh.hop_limit;
  if (envelope.vlan != roce::kNoVlan) {
    envelope.vlan =
        static_cast<uint16_t>(envelope.vlan | (attributes.sl & 7) << roce::kVlanPriorityShift);
  }
  return 0;
}

void ProvideAddressVerbs(Library& library) {
  library.Provide<"create_ah", CreateAh>();
  library.Provide<"destroy_ah", Context::Destroy<Ah, ibv_ah>>();
}

}  // namespace uroce::verbs_provider
