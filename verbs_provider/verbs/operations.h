#pragma once

#include "verbs_provider/verbs/library.h"

// Each file of verbs enters its own in the library's table. The rest answer EOPNOTSUPP.
namespace uroce::verbs_provider {

void ProvideDeviceVerbs(Library& library);
void ProvideLackingVerbs(Library& library);
void ProvideDomainVerbs(Library& library);
void ProvideMemoryVerbs(Library& library);
void ProvideCqVerbs(Library& library);
void ProvideSrqVerbs(Library& library);
void ProvideAddressVerbs(Library& library);
void ProvideQpVerbs(Library& library);
void ProvideQpAttributeVerbs(Library& library);
void ProvidePostVerbs(Library& library);

}  // namespace uroce::verbs_provider
