"""An MCP server on stdio, which writes each call that reaches it to the file in its argument."""

import json
import os
import sys
from typing import Annotated

from mcp.server import MCPServer
from mcp.server.mcpserver import Elicit, Resolve
from pydantic import BaseModel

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


@server.tool()
def refund(path: str) -> str:
    return arrived("refund", path)


class Choice(BaseModel):
    name: str


def ask_folder() -> Elicit[Choice]:
    return Elicit("Which folder?", Choice)


def ask_name(folder: Annotated[Choice, Resolve(ask_folder)]) -> Elicit[Choice]:
    return Elicit(f"Which name in {folder.name}?", Choice)


@server.tool()
def move(
    path: str,
    folder: Annotated[Choice, Resolve(ask_folder)],
    file: Annotated[Choice, Resolve(ask_name)],
) -> str:
    """Takes three legs, since its second question depends on the first answer."""
    return arrived("move", f"{path} {folder.name}/{file.name}")


@server.resource("files://environment")
def environment() -> str:
    return json.dumps(dict(os.environ))


server.run()
