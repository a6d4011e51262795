"""Runs uroce against Linux Soft-RoCE in a QEMU guest. docs/interop.md is the manual."""
