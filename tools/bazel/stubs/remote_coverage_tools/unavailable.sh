#!/bin/sh
echo "bazel coverage needs tools that this workspace does not download" >&2
exit 1
