"""Runs the commands in docs/ci.md, as printed."""

import dataclasses
import json
import re
import shlex
import shutil
import subprocess

import pytest
import yaml

from harness import BUILD, SOURCE, conda, sanitizers
from harness.mpi import AS_ROOT, write_ssh
from harness.site import Site

pytestmark = pytest.mark.ci

MESSAGE_BYTES, MESSAGES = 64, 1000


def blocks(heading):
    """The code blocks of one section."""
    sections = (SOURCE / "docs/ci.md").read_text().split("\n## ")
    [section] = [text for text in sections if text.startswith(heading + "\n")]
    return re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)


def write_script(path, text):
    path.write_text("#!/bin/sh -e\n" + text)
    path.chmod(0o755)


@pytest.fixture
def host(lab):
    """A namespace, where the recipes' engine names meet nobody else's, with a project to test."""
    channels = shlex.quote(str(lab.built("bin/examples/channels")))
    write_script(lab.folder / "transfer.sh", f"""
{channels} stream 7471 send {MESSAGES} {MESSAGE_BYTES} 1 1 |
    {{ read listening; {channels} join 7471 127.0.0.1; grep checked; }}
uroce stats --json > "$(mktemp "$HOME/stats.XXXXXX")"
""")
    made = lab.namespace()
    made.engine(name="default")  # Stopped at the end, should a recipe fail to.
    return made


def assert_transfers(lab, count):
    reports = [json.loads(path.read_text()) for path in lab.folder.glob("stats.*")]
    assert len(reports) == count
    for report in reports:
        assert report["counters"]["rx_payload_bytes"] >= MESSAGES * MESSAGE_BYTES


@pytest.fixture(scope="module")
def prefix(module_lab):
    folder = module_lab.folder / "prefix"
    subprocess.run(["cmake", "--install", BUILD, "--prefix", folder], check=True, umask=0o022)
    return folder


def test_ctest(lab, host, prefix):
    command, tests = blocks("CTest")
    (lab.folder / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.20)\nproject(user NONE)\nenable_testing()\n{tests}"
        'uroce_add_test(NAME "it/fails" COMMAND sh -c "../transfer.sh; exit 1")')
    host.run("cmake", "-G", "Ninja", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    output = host.run("sh", "-ec", f"{command.strip()} --output-on-failure", status=8).stdout
    assert re.findall(r"\d - (.*) \(Failed\)", output) == ["it/fails"]
    assert_transfers(lab, 4)
    [capture] = (lab.folder / "build/uroce-captures").iterdir()
    assert capture.name.startswith("it_fails-") and f"are in {capture}" in output
    host.uroce("check", capture)
    listed = json.loads(host.run("ctest", "--test-dir", "build", "--show-only=json-v1").stdout)
    attached = {"name": "ATTACHED_FILES_ON_FAIL", "value": [str(capture)]}
    assert attached in listed["tests"][-1]["properties"]


def test_pytest(lab, host, prefix):
    command, tests = blocks("pytest")
    (lab.folder / "test_user.py").write_text(tests)
    host.run("python3", "-m", "pip", "install", "--no-index", "--no-build-isolation", "--target",
             "site", shutil.copytree(prefix / "share/uroce/python", lab.folder / "package"))
    for line in command, "python3 -m pytest":
        host.run("sh", "-ec", line,
                 env={"PYTHONPATH": "site", "PYTEST_ADDOPTS": "--strict-markers"})
    assert_transfers(lab, 4)


def test_a_capture_for_any_runner(lab, host):
    host.run("sh", "-ec", *blocks("What a failed test leaves"))
    assert_transfers(lab, 1)
    assert not list(lab.folder.glob("*.pcapng*"))


def test_a_fault_shows_that_the_job_can_fail(lab, host):
    result = host.run("sh", "-c", *blocks("Did the data go through the device?"))
    assert "ibv_post_send" in result.stderr
    assert_transfers(lab, 0)


@pytest.fixture
def runner(lab, host):
    """The host, with uroce's built source in third_party/ and nothing of it on PATH."""
    if BUILD != SOURCE / "build":
        pytest.skip("the recipes use the build folder that tools/dev makes by default")
    (lab.folder / "third_party").mkdir()
    (lab.folder / "third_party/uroce").symlink_to(SOURCE)
    return dataclasses.replace(host, env={**host.env, "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"})


def run_action(runner, temp, restore):
    """Stands in for GitHub's runner, and returns the steps that ran and what they have set."""
    files = {name: temp / name for name in ("GITHUB_OUTPUT", "GITHUB_PATH", "GITHUB_ENV")}
    env = {**files, "GITHUB_ACTION_PATH": SOURCE, "RUNNER_TEMP": temp}
    conditions = {"steps.cache.outputs.cache-hit != 'true'": restore is None,
                  "inputs.allow-namespaces == 'true'": False, None: True}
    ran = []
    for step in yaml.safe_load((SOURCE / "action.yml").read_text())["runs"]["steps"]:
        if not conditions[step.get("if")]:
            continue
        ran.append(step.get("uses") or step["run"].split()[-1])
        if "run" in step:
            runner.run("bash", "-ec", step["run"], timeout=600,
                       env={name: str(value) for name, value in env.items()})
        elif restore and "restore" in step["uses"]:
            shutil.copytree(restore, temp / "uroce", symlinks=True)
    return ran, {name: path.read_text().splitlines() for name, path in files.items()}


@pytest.mark.soak
def test_github_actions(lab, runner):
    """The first job finds the build folder filled already. Its Docker only runs the command."""
    if sanitizers.in_build():
        pytest.skip("a sanitized build is not packaged")
    tools, first, second = (lab.folder / name for name in ("tools", "first", "second"))
    for folder in tools, first, second:
        folder.mkdir()
    write_script(tools / "docker", 'while [ "$1" != debian:12 ]; do shift; done; shift; exec "$@"')
    runner = dataclasses.replace(runner, env={**runner.env, "PATH": f"{tools}:/usr/sbin:/usr/bin"})
    (first / "uroce-build").symlink_to(BUILD)
    built, before = run_action(runner, first, None)
    restored, after = run_action(runner, second, first / "uroce")
    assert built == ["name", "actions/cache/restore@v4", "build", "actions/cache/save@v4",
                     "activate"]
    assert restored == ["name", "actions/cache/restore@v4", "activate"]
    assert after["GITHUB_OUTPUT"] == [before["GITHUB_OUTPUT"][0], f"prefix={second}/uroce"]
    assert after["GITHUB_ENV"] == [f"UROCE_PREFIX={second}/uroce"]

    *_, test = yaml.safe_load(blocks("GitHub Actions")[0])["jobs"]["rdma"]["steps"]
    runner.run("sh", "-ec", test["run"], env={"PATH": f"{after['GITHUB_PATH'][0]}:/usr/bin"})
    assert_transfers(lab, 1)


def test_actionlint_passes_the_action_the_workflows_and_the_recipe(tmp_path):
    actionlint = conda.environment("actionlint=1.7.12") / "bin/actionlint"
    shutil.copytree(SOURCE / ".github", tmp_path / ".github")
    shutil.copy(SOURCE / "action.yml", tmp_path)
    (tmp_path / ".git").mkdir()
    # It reads an action only when a workflow uses it by its path.
    recipe = "".join(blocks("GitHub Actions")).replace("OWNER/uroce@main", "./")
    (tmp_path / ".github/workflows/recipe.yml").write_text(recipe)
    subprocess.run([actionlint], cwd=tmp_path, check=True, timeout=60)


def test_gitlab_ci(lab, runner):
    script = yaml.safe_load(blocks("GitLab CI")[0])["rdma"]["script"]
    runner.run("sh", "-ec", "\n".join(script))
    assert_transfers(lab, 1)


def test_a_container_without_privileges(lab, host):
    _, command = blocks("A container without privileges")[0].split(" IMAGE ")
    lab.unprivileged(host).run("setpriv", "--no-new-privs", "sh", "-ec", command)
    assert_transfers(lab, 1)


@pytest.mark.parametrize("block, library", [(1, "ompi-c"), (2, "mpich")])
def test_mpi_over_several_hosts(lab, block, library):
    recipe, link, size = blocks("MPI over several hosts"), lab.link(), 4096
    site = Site(link.a.host.engine(name="default"), link.b.host.engine(name="default"),
                link.a.ipv4, link.b.ipv4)
    for end in (link.a, link.b):
        end.host.run("sh", "-ec", recipe[0].replace("eth0", end.iface))
    program = shlex.quote(str(lab.built(f"bin/applications/mpi_checks_{library}")))
    write_script(lab.folder / "job", f"exec {program} {size}\n")
    ssh = str(write_ssh(lab.folder, site))
    env = {"FIRST": link.a.ipv4, "SECOND": link.b.ipv4, "OMPI_MCA_plm_rsh_agent": ssh,
           "HYDRA_LAUNCHER_EXEC": ssh, "HYDRA_HOSTNAME": link.a.ipv4, **AS_ROOT}
    with site.carrying(8 * size):
        result = link.a.host.run("sh", "-ec", recipe[block], env=env)
    assert f"4 ranks checked {size} bytes" in result.stdout
