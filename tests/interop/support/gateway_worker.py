"""A command for `baton work`, which calls two tools of the MCP server in its arguments."""

import asyncio
import os
import sys

from mcp import Client, StdioServerParameters


async def main():
    link = StdioServerParameters(command=sys.argv[1], args=sys.argv[2:], env=dict(os.environ))
    async with Client(link) as client:
        for tool in ["read", "delete"]:
            result = await client.call_tool(tool, {"path": "a"})
            print(result.content[0].text)


asyncio.run(main())
