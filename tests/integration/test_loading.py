"""Programs that load libibverbs in unusual ways."""

import itertools
import shutil
from pathlib import Path

import pytest

from harness import sanitizers

# Loads each group of libraries in turn, and moves checked data through the last one's rsockets.
TRANSFER = """
import ctypes, os, random, socket, struct, sys, threading

def checked(result):
    assert result >= 0, os.strerror(ctypes.get_errno())
    return result

mode = getattr(os, sys.argv[1])
for group in sys.argv[2:]:
    rdma = [ctypes.CDLL(name, mode, use_errno=True) for name in group.split(":")][-1]
    address = ctypes.create_string_buffer(struct.pack("=H2x4B", socket.AF_INET, 127, 0, 0, 1), 16)
    listener, client = (checked(rdma.rsocket(socket.AF_INET, socket.SOCK_STREAM, 0)) for _ in "12")
    checked(rdma.rbind(listener, address, 16))
    checked(rdma.rlisten(listener, 1))
    checked(rdma.rgetsockname(listener, address, ctypes.byref(ctypes.c_int(16))))
    message = random.randbytes(1 << 20)
    size = ctypes.c_size_t(len(message))

    def send():
        checked(rdma.rconnect(client, address, 16))
        checked(rdma.rsend(client, message, size, 0))

    threading.Thread(target=send, daemon=True).start()
    received = ctypes.create_string_buffer(len(message))
    checked(rdma.rrecv(checked(rdma.raccept(listener, None, None)), received, size,
                       socket.MSG_WAITALL))
    print(received.raw == message)
"""


def build(lab, name, source, *options):
    (lab.folder / f"{name}.c").write_text(source)
    lab.local.run("cc", "-o", name, f"{name}.c", *options)
    return lab.folder / name


@pytest.fixture
def wheel(lab):
    """Copies of both libraries under other sonames, as auditwheel makes them."""
    names = {"libibverbs.so.1": "libibv-5e1.so.1", "librdmacm.so.1": "librcm-5e.so.1"}
    for name, copy in names.items():
        content = Path(lab.local.run("cc", f"-print-file-name={name}").stdout.strip()).read_bytes()
        for old, new in names.items():
            content = content.replace(f"{old}\0".encode(), f"{new}\0".encode())
        (lab.folder / copy).write_bytes(content)
    return ":".join(str(lab.folder / copy) for copy in names.values())


@pytest.mark.parametrize("mode, order", itertools.product(
    ["RTLD_LOCAL", "RTLD_DEEPBIND"], ["system", "wheel", "system wheel", "wheel system"]))
def test_each_copy_of_libibverbs_moves_data(engine, wheel, mode, order):
    if mode == "RTLD_DEEPBIND" and sanitizers.in_build():
        pytest.skip("sanitizers refuse RTLD_DEEPBIND")
    groups = [{"system": "librdmacm.so.1", "wheel": wheel}[word] for word in order.split()]
    result = engine.run("python3", "-c", TRANSFER, mode, *groups)
    assert result.output.split() == ["True"] * len(groups)


@pytest.mark.parametrize("binding", ["now", "lazy"])
def test_a_deeply_bound_plugin_keeps_its_own_symbols_and_sees_the_tree(lab, binding):
    """It is found only by the program's RUNPATH, which a careless wrapper of dlopen would lose."""
    if sanitizers.in_build():
        pytest.skip("sanitizers refuse RTLD_DEEPBIND")
    plugin = build(lab, "libplugin.so", """
        #include <stdio.h>
        #include <unistd.h>
        const char* owner(void) { return "plugin"; }
        __attribute__((constructor)) static void look(void) {
          printf("%s %d\\n", owner(), access("/dev/infiniband/uverbs0", R_OK));
        }""", "-shared", "-fPIC", f"-Wl,-z,{binding},-z,relro")
    (lab.folder / "plugins").mkdir()
    for name in "libdeep.so", "libplain.so":
        shutil.copy(plugin, lab.folder / "plugins" / name)
    program = build(lab, "program", """
        #include <dlfcn.h>
        const char* owner(void) { return "program"; }
        int access(const char* path, int mode) { return 7; }
        int main(void) {
          return !dlopen("libdeep.so", RTLD_LAZY | RTLD_DEEPBIND) ||
                 !dlopen("libplain.so", RTLD_LAZY);
        }""", "-rdynamic", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/plugins")
    assert lab.engine().run(program).output == "plugin 0\nprogram 7\n"


@pytest.mark.parametrize("linked, count", [(["-libverbs"], 1),
                                           (["-l:libibverbs.a", "-lnl-route-3", "-lnl-3"], 0)])
def test_only_a_static_libibverbs_finds_no_device_and_is_told_why(lab, linked, count):
    program = build(lab, "lister", """
        #include <infiniband/verbs.h>
        int main(void) { int count = 0; ibv_get_device_list(&count); return count; }
        """, *linked)
    said = lab.engine().run(program, status=count).stderr
    assert said.count("uroce: lister has libibverbs linked in statically") == 1 - count
