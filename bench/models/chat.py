"""Posts stdin to a chat endpoint, and prints the reply: chat.py URL MODEL"""

import json
import sys
from urllib.request import ProxyHandler, Request, build_opener

OPTIONS = {"temperature": 0, "max_tokens": 200}


def reply(url: str, model: str, prompt: str) -> str:
    body = {"model": model, "messages": [{"role": "user", "content": prompt}], **OPTIONS}
    headers = {"Content-Type": "application/json"}
    request = Request(f"{url}/chat/completions", json.dumps(body).encode(), headers)
    # The model is on loopback, which a proxy cannot reach.
    with build_opener(ProxyHandler({})).open(request, timeout=300) as response:
        return str(json.load(response)["choices"][0]["message"]["content"])


if __name__ == "__main__":
    print(reply(sys.argv[1], sys.argv[2], sys.stdin.read()))
