"""Runs in the guest, and starts programs for the host. Each message is a line of JSON.

The host sends {"id", "command", "awaited"} or {"id", "kill"}. The agent answers with "output" as it
comes, "listening" once the awaited port is, and at last "status".
"""

import json
import os
import resource
import signal
import subprocess
import threading
import time

PORT_FOLDER = "/sys/class/virtio-ports"


def listens(kind: str, port: int) -> bool:
    if kind == "cm":
        ids = subprocess.run(["rdma", "resource", "show", "cm_id"], capture_output=True).stdout
        return any(b"LISTEN" in line and b":%d " % port in line for line in ids.splitlines())
    for table in ("tcp", "tcp6"):
        with open(f"/proc/net/{table}") as file:
            if any(row[3] == "0A" and row[1].endswith(f":{port:04X}")
                   for row in map(str.split, file)):
                return True
    return False


class Agent:
    def __init__(self) -> None:
        while not os.listdir(PORT_FOLDER):
            time.sleep(0.01)
        channel = os.open(f"/dev/{os.listdir(PORT_FOLDER)[0]}", os.O_RDWR)
        self._requests = open(channel, "rb")
        self._answers = open(channel, "wb", closefd=False)
        self._sending = threading.Lock()
        self._running: dict[int, subprocess.Popen[bytes]] = {}

    def serve(self) -> None:
        for request in map(json.loads, self._requests):
            if "command" in request:
                self._start(request["id"], request["command"], request["awaited"], request["meek"])
            elif process := self._running.get(request["id"]):
                try:
                    os.killpg(process.pid, signal.SIGKILL)
                except ProcessLookupError:
                    pass

    def _send(self, number: int, **fields: object) -> None:
        with self._sending:
            self._answers.write(json.dumps({"id": number, **fields}).encode() + b"\n")
            self._answers.flush()

    def _start(self, number: int, command: list[str], awaited: tuple[str, int] | None,
               meek: bool) -> None:
        try:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                                       stderr=subprocess.STDOUT, process_group=0)
        except OSError as error:
            self._send(number, output=f"{error}\n", status=127)
            return
        if meek:
            os.sched_setscheduler(process.pid, os.SCHED_IDLE, os.sched_param(0))
        self._running[number] = process
        threading.Thread(target=self._relay, args=(number, process)).start()
        if awaited:
            threading.Thread(target=self._watch, args=(number, *awaited)).start()

    def _relay(self, number: int, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        with process:
            while output := os.read(process.stdout.fileno(), 65536):
                self._send(number, output=output.decode(errors="replace"))
        del self._running[number]
        self._send(number, status=process.returncode)

    def _watch(self, number: int, kind: str, port: int) -> None:
        while number in self._running:
            time.sleep(0.06)
            if listens(kind, port):
                self._send(number, listening=True)
                return


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    Agent().serve()
