# Writes OUTPUT, which defines kSourceDigest as a hash of the files in INPUTS.
foreach(input ${INPUTS})
  file(SHA256 ${input} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA256 digest "${hashes}")
file(WRITE ${OUTPUT} "#include \"pmd/ipc/control/source_digest.h\"\n\n"
                     "const char uroce::pmd::kSourceDigest[] = \"uroce-sources-${digest}\";\n")
