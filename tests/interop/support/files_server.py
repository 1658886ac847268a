"""An MCP server on stdio, which writes each call that reaches it to the file in its argument."""

import json
import os
import sys

from mcp.server import MCPServer

server = MCPServer("files", log_level="WARNING")


def arrived(tool, path):
    with open(sys.argv[1], "a") as calls:
        print(json.dumps([tool, path]), file=calls)
    return f"{tool} {path}"


@server.tool()
def read(path: str) -> str:
    return arrived("read", path)


@server.tool()
def write(path: str) -> str:
    return arrived("write", path)


@server.tool()
def delete(path: str) -> str:
    return arrived("delete", path)


@server.resource("files://environment")
def environment() -> str:
    return json.dumps(dict(os.environ))


server.run()
