"""A command for `baton work`: gateway_worker.py TOOL,TOOL MCP_SERVER_COMMAND...

It calls each tool in turn. At the name `hang` it says so, and waits to be killed.
"""

import asyncio
import os
import sys

from mcp import Client, StdioServerParameters


async def main():
    _, tools, command, *arguments = sys.argv
    link = StdioServerParameters(command=command, args=arguments, env=dict(os.environ))
    async with Client(link) as client:
        for tool in tools.split(","):
            if tool == "hang":
                print(f"hanging as {os.getpid()}.", file=sys.stderr, flush=True)
                await asyncio.sleep(60)
                return
            result = await client.call_tool(tool, {"path": "a"})
            print(result.content[0].text)


asyncio.run(main())
