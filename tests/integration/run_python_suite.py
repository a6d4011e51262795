"""Runs the unpacked Python suite of rdma-core in a folder, and writes each outcome as JSON.

Usage: run_python_suite.py FOLDER OUTPUT
"""

import gc
import importlib
import json
import os
import sys
import unittest
from pathlib import Path


def main(folder: Path, output: Path) -> None:
    sys.path[:0] = [str(folder), str(folder.parent)]
    del sys.argv[1:]
    importlib.import_module("args_parser").parser.parse_args()
    loader = unittest.defaultTestLoader
    suite = loader.loadTestsFromModule(importlib.import_module(folder.name))
    passed: list[str] = []

    class Result(unittest.TextTestResult):
        def addSuccess(self, test: unittest.TestCase) -> None:
            super().addSuccess(test)
            passed.append(test.id())

    result = unittest.TextTestRunner(resultclass=Result, verbosity=2).run(suite)
    output.write_text(json.dumps({
        "passed": passed,
        "skipped": {test.id(): reason for test, reason in result.skipped},
        "failed": {test.id(): trace for test, trace in result.failures + result.errors}}))


if __name__ == "__main__":
    # When pyverbs 56 is collected in a cycle, it destroys CQs after it has closed their device.
    gc.disable()
    main(Path(sys.argv[1]), Path(sys.argv[2]))
    os._exit(0)
