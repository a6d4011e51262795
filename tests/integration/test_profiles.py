"""Profiles: their files, what the device then reports and refuses, and the bugs that they catch."""

import errno
import json
import re

import pytest
import tomli

from harness import SOURCE, free_port
from harness.bugs import check_bug
from harness.mpi import UCX_ON_VERBS, UCX_PERFTEST
from harness.rdma_cm import run_pair

ci = pytest.mark.ci
NICS = ["connectx-3", "connectx-5", "e810", "soft-roce"]
BUILT_IN = sorted(path.stem for path in (SOURCE / "profiles").glob("*.toml"))
MIB = 1 << 20


def write(lab, text, name="p.toml"):
    path = lab.folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def values_of(lab, profile):
    tables = tomli.loads(lab.local.uroce("profile", profile).stdout)
    return {key: value for table in tables.values() for key, value in table.items()}


def test_the_built_in_profiles_are_listed(lab):
    listed = [line.split(None, 1) for line in lab.local.uroce("profile").stdout.splitlines()]
    assert [name for name, _ in listed] == BUILT_IN and set(NICS) < set(BUILT_IN)


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_value_cites_a_source(name):
    text = (SOURCE / "profiles" / f"{name}.toml").read_text()
    sources = set(re.findall(r"^# (\[\d+\]) ", text, re.MULTILINE))
    values = re.findall(r"^\w+ = .*$", text[text.index("\n["):], re.MULTILINE)
    assert values
    for line in values:
        cited = set(re.findall(r"\[\d+\]", line))
        assert cited and cited <= sources, line


@ci
def test_the_least_common_profile_allows_no_more_than_any_nic(lab):
    least, nics = values_of(lab, "least-common"), [values_of(lab, name) for name in NICS]
    own = tomli.loads(lab.local.uroce("profile", write(lab, "")).stdout)
    for key in [*own["limits"], *own["capabilities"]]:
        numbers = [nic[key] for nic in nics if nic[key] != "unlimited"]
        assert least[key] == min(numbers, default="unlimited"), key
    assert least["roce_v1"] and least["distinct_keys"]
    assert least["empty_sge_is_2gib"] and not least["rounds_read_depths"]


def test_a_file_builds_on_others_and_prints_as_it_reads(lab):
    write(lab, 'extends = "ConnectX-3"\n[limits]\nmax-sge = 4\nmax_cqe = 100\n',
          "my files/base.toml")
    top = write(lab, '\ufeffextends = ["relaxed-ordering-model", "base.toml"]\r\n[limits]\r\n'
                     'max_cqe = 200.0\r\nlocked_memory = "8 MiB"\r\n', "my files/top.toml")
    values = values_of(lab, top)
    assert (values["max_mtu"], values["max_sge"], values["max_cqe"]) == (2048, 4, 200)
    assert (values["locked_memory"], values["rate"]) == (8 * MIB, "4000 Mbit/s")
    assert values["max_qp"] == 65536  # The card has more than uroce.
    assert values_of(lab, write(lab, lab.local.uroce("profile", top).stdout)) == values


@pytest.mark.parametrize("text, message", [
    ("[limits]\n\nmax_qp_wrs = 1", "p.toml:3: max_qp_wrs: unknown key: did you mean 'max_qp_wr'?"),
    ("[limit]", "p.toml:1: limit: unknown table: did you mean 'limits'?"),
    ("max_qp = 1", "p.toml:1: max_qp: it belongs under [limits]"),
    ("[gids]\nextends = 'e810'", "p.toml:2: extends: it belongs above the first [table]"),
    ("extends = 'cx5'", "did you mean 'connectx-5'?"),
    ("extend = 'e810'", "did you mean 'extends'?"),
    ("\nextends = 'e801'", "p.toml:2: extends: no profile is named 'e801': did you mean 'e810'?"),
    ("extends = 'p.toml'", "builds on itself"),
    ("extends = 'gone.toml'", "p.toml:1: extends: cannot read"),
    ("limits = 3", "p.toml:1: limits: it is a table"),
    ("[limits]\nmax_mtu = 1500", "p.toml:2: max_mtu: 1500 is none of 256"),
    ("[limits]\nmax_qp = -1", "p.toml:2: max_qp: '-1' is not a whole number"),
    ("[limits]\nmax_qp = 0", "p.toml:2: max_qp: 0 is below the least, 1"),
    ("[limits]\nmax_qp = 1\nmax-qp = 2", "it is given twice"),
    ("[limits]\nlocked_memory = 8MiB", "p.toml:2: `locked_memory = 8MiB` is not TOML"),
    ("[capabilities]\nxrc = 'no'", "p.toml:2: xrc: give true or false"),
    ("[quirks]\ninline_errno = 'EINVALID'", "did you mean 'EINVAL'?"),
    ("[quirks]\nearly_post = 'hold'", "none of EINVAL, ENOMEM, lost, held: did you mean 'held'?"),
    ("[vendor_err]\nrem_op_err = 0x100000000", "rem_op_err: 4294967296 has more than 32 bits"),
    ("[quirks]\nmin_ack_timeout = 500", "p.toml:2: min_ack_timeout: 500 is not an exponent"),
    ("[link]\nrate = 100", "p.toml:2: rate: '100' is not from"),
    ("[link]\nshare_without_relaxed_ordering = '30%'", "p.toml:2: share_without_relaxed_ordering"),
    ("[limits]".encode("utf-16"), "save it as UTF-8"),
], ids=lambda value: "")
def test_a_wrong_profile_is_refused_before_the_program_starts(lab, text, message):
    write(lab, text)
    result = lab.local.uroce("run", "--profile", "p.toml", "--", "echo", "ran", status=125)
    assert message in result.stderr and result.stdout == ""


@ci
def test_a_config_file_names_a_profile_beside_it_and_an_edit_is_noticed(lab):
    write(lab, "[limits]\nmax_mtu = 512", "my files/p.toml")
    engine = lab.engine("--config", write(lab, "profile = 'p.toml'", "my files/u.toml")).up()
    assert re.search(r"active_mtu:\s+512", engine.run("ibv_devinfo").stdout)
    write(lab, "[limits]\nmax_mtu = 256", "my files/p.toml")
    assert "other values than --profile" in engine.run("true", status=125).stderr


@pytest.fixture(scope="module", params=[pytest.param(name, marks=ci)
                                        for name in ["least-common", *NICS]])
def imitator(module_lab, request):
    return module_lab.engine("--profile", request.param).up(), values_of(module_lab, request.param)


def test_the_device_reports_its_profile_and_refuses_what_that_lacks(lab, imitator):
    engine, values = imitator
    probe = lab.source("tests/integration/probes/capabilities.py")
    found = json.loads(engine.run("python3", probe).stdout)
    unlimited = 2 ** 64 - 1
    assert found["reported"] == {key: unlimited if values[key] == "unlimited" else values[key]
                                 for key in found["reported"]}
    assert found["attempts"] == {key: 0 if values[key] else errno.EOPNOTSUPP
                                 for key in found["attempts"]}
    assert found["vendor_id"] == 0x027572


def test_no_vendors_library_takes_the_device_for_its_own(imitator):
    engine, _ = imitator
    assert engine.run("python3", "-c", """
from ctypes import *
verbs, mlx5 = CDLL("libibverbs.so.1"), CDLL("libmlx5.so.1")
verbs.ibv_get_device_list.restype = POINTER(c_void_p)
mlx5.mlx5dv_is_supported.restype = c_bool
print(mlx5.mlx5dv_is_supported(c_void_p(verbs.ibv_get_device_list(None)[0])))
""").stdout == "False\n"
    listing = engine.run("ucx_info", "-d")
    assert "Transport: ud_verbs" in listing.stdout and "mlx5" not in listing.stdout


def test_rdma_cm_takes_a_roce_v2_gid(imitator):
    engine, _ = imitator
    run_pair(engine, "rping -s -V -C 3 -a ADDRESS", engine, "rping -c -V -C 3 -a ADDRESS",
             "127.0.0.1")


@pytest.mark.soak
def test_ucx_moves_data(imitator):
    engine, port = imitator[0], free_port()
    command = [*UCX_PERFTEST, "-p", port, "-t", "tag_bw", "-s", 65536, "-n", 50, "-w", 5]
    env = {**UCX_ON_VERBS, "UCX_TLS": "ud_verbs"}
    server = engine.start(*command, env=env)
    server.wait_for_port(port)
    client = engine.run(*command, "127.0.0.1", env=env)
    assert "Final:" in client.stdout and "refused" not in client.stderr + server.wait().stderr


@ci
def test_every_reported_limit_is_enforced(lab):
    limits = dict(max_qp=20, max_qp_wr=50, max_sge=5, max_inline_data=90, max_qp_rd_atom=5,
                  max_qp_init_rd_atom=6, max_cq=21, max_cqe=300, max_pd=22, max_mr=23, max_mw=24,
                  max_ah=25, max_srq=26, max_srq_wr=51, max_srq_sge=4, max_mcast_grp=7,
                  max_mcast_qp_attach=4, max_dm_size=4096)
    profile = write(lab, "[limits]\n" + "".join(f"{k} = {v}\n" for k, v in limits.items()))
    result = lab.engine("--profile", profile).run(
        lab.built("tests/verbs/verbs_tests"), "--gtest_filter=CountLimit.*:SizeLimit.*:"
        "Multicast.*Limit*:*.DeviceMemoryRunsOutAtItsLimit:*.TakesReadDepthsUpToTheLimit")
    assert "SKIPPED" not in result.stdout
    for name in ["max_qp", "max_pd", "max_mr", "max_qp_wr", "max_cqe", "max_mcast_grp"]:
        assert f"the device's {name} of {limits[name]}" in result.stderr


@pytest.fixture(scope="module")
def connectx(module_lab):
    text = 'extends = "connectx-5"\n[limits]\nlocked_memory = "8 MiB"\n'
    return module_lab.engine("--profile", write(module_lab, text)).up()


@pytest.mark.parametrize("name, patterns", [
    ("first-gid", [r"QP \d+: GID 0 is a RoCE v1 entry.* GID 1 has", "retry counter exceeded"]),
    ("connect-without-grh", [r"QP \d+: ibv_modify_qp refused: RoCE needs ah_attr.is_global"]),
    ("handle-without-grh", [r"ibv_create_ah refused: RoCE needs ah_attr.is_global.*\(EINVAL\)"]),
    ("registrations-pile-up", [r"ibv_reg_mr refused: pinning 8388608 B beside the 4194304 B .*"
                               r"locked-memory limit of 8388608 B \(ENOMEM\)"]),
    ("peers-read-depth", [r"max_dest_rd_atomic is 32, above the device's max_qp_rd_atom of 16"]),
], ids=lambda value: value if isinstance(value, str) else "")
def test_a_bug_that_a_connectx_shows(lab, connectx, name, patterns):
    check_bug(lab, connectx, name, 1, *patterns)


@pytest.mark.parametrize("name", ["mtu-above-peers", "mtu-below-peers"])
def test_path_mtus_that_differ(lab, connectx, name):
    caught = check_bug(lab, connectx, name, 1, r"uroce: QP \d+: .*(4096.*1024|1024.*4096)",
                       "path_mtu", "remote invalid request")
    assert caught.stdout == "wrote 512 B\n"


@pytest.fixture(scope="module")
def e810(module_lab):
    return module_lab.engine("--profile", "e810", "--mtu", 1500).up()


def test_a_path_mtu_above_the_links(lab, e810):
    caught = check_bug(lab, e810, "mtu-above-link", 1, "path_mtu exceeds the link.* 4096 B.* 1500",
                       "retry counter exceeded")
    assert caught.stdout == "wrote 512 B\n"


def test_too_much_inline_data_is_explained_but_a_search_for_the_limit_is_not(lab, e810):
    check_bug(lab, e810, "inline-too-large", 1, r"ibv_create_qp refused: max_inline_data is 220, "
                                                r"above the device's limit of 101 \(EINVAL\)")
    search = e810.uroce("run", "--verbose", "--", lab.built("bin/bugs"), "inline-too-large",
                        "--fixed")
    assert "max_inline_data is 128" in search.stderr


def test_an_atomic_is_refused_where_there_are_none(lab, e810):
    check_bug(lab, e810, "atomic-unchecked", 1, "ibv_post_send refused: wr_id 0x0 is an atomic")


@ci
def test_the_floor_under_the_ack_timeout(lab):
    text = "[gids]\nroce_v1 = true\n[quirks]\nmin_ack_timeout = 12"
    engine = lab.engine("--profile", write(lab, text), "--verbose")
    failed = engine.run(lab.built("bin/bugs"), "first-gid", status=1)
    assert "raises timeout 10 to 12" in failed.stderr


def write_bandwidth(engine, *options):
    """Returns Gbit/s, and how the counters of bytes with and without the flag grew."""
    before = engine.counters()
    _, client = engine.pair(" ".join(["ib_write_bw -n 16 -s 65536 --report_gbits", *options]))
    after = engine.counters()
    grown = [after[key] - before[key]
             for key in ("relaxed_ordering_bytes", "strict_ordering_bytes")]
    return float(re.search(r"^ 65536 +16 +\S+ +(\S+)", client.stdout, re.MULTILINE)[1]), *grown


@ci
def test_the_relaxed_ordering_flag_reaches_the_mr(lab):
    # A megabyte is read at one end and written at the other. Load can only lower the rates.
    text = 'extends = "relaxed-ordering-model"\n[link]\nrate = "200 Mbit/s"'
    engine = lab.engine("--profile", write(lab, text)).up()
    rate, relaxed, ordered = write_bandwidth(engine)
    assert relaxed >= 2 * MIB and ordered == 0 and rate <= 0.2 * 1.2
    rate, relaxed, ordered = write_bandwidth(engine, "--disable_pcie_relaxed")
    assert ordered >= 2 * MIB and relaxed == 0 and rate <= 0.2 * 15 / 47 * 1.2


@ci
def test_a_device_without_relaxed_ordering_ignores_the_flag(lab):
    engine = lab.engine("--profile", write(lab, "[capabilities]\nrelaxed_ordering = false")).up()
    _, relaxed, ordered = write_bandwidth(engine)
    assert ordered >= 2 * MIB and relaxed == 0
