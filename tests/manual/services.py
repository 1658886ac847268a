"""Stands in, on loopback, for the services that a page's reader has and a test has not."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4


@contextmanager
def serving(answer: Callable[[dict], dict]) -> Iterator[str]:
    """Answers each request's JSON with JSON. Gives the server's URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = self.rfile.read(int(self.headers.get("content-length", 0)))
            reply = json.dumps(answer(json.loads(request or "{}"))).encode()
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        do_GET = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def model_that_calls(tool: str, **arguments: object) -> Callable[[dict], dict]:
    """Calls the tool, and then answers `The tool said: RESULT`, in OpenAI's Responses API."""

    def answer(request: dict) -> dict:
        last = request["input"][-1]
        if last.get("type") == "function_call_output":
            text = f"The tool said: {last['output']}"
            part = {"type": "output_text", "text": text, "annotations": []}
            item = {"type": "message", "role": "assistant", "content": [part]}
        else:
            call = {"call_id": "call", "name": tool, "arguments": json.dumps(arguments)}
            item = {"type": "function_call", **call}
        return {
            "id": f"resp_{uuid4().hex}",  # LangGraph replaces a message that has the same id.
            "object": "response",
            "created_at": 0,
            "model": request["model"],
            "status": "completed",
            "output": [{"id": uuid4().hex, "status": "completed", **item}],
        }

    return answer
