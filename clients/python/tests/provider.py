"""A mock of an OpenAI-compatible provider, which keeps its own books."""

import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# For a million tokens, which is also the millionths that one token costs.
INPUT_PRICE, OUTPUT_PRICE = 3, 15


class Provider(ThreadingHTTPServer):
    """`fault(page)` may block, and gives the status and error to answer with, or None."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Chat)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.fault = lambda page: None
        self.costs = []
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Chat(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(200, {"data": []})

    def do_POST(self):
        request = self.rfile.read(int(self.headers["content-length"])).decode()
        page = int(re.search(r"Text of page (\d+)", request)[1])
        if fault := self.server.fault(page):
            return self.reply(fault[0], {"error": {"message": fault[1]}})
        read, written = len(request) // 4, 10 + page
        self.server.costs.append(read * INPUT_PRICE + written * OUTPUT_PRICE)
        message = {"role": "assistant", "content": json.dumps({"text": f"Texte {page}"})}
        usage = {"prompt_tokens": read, "completion_tokens": written}
        self.reply(
            200, {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}
        )

    def reply(self, status, body):
        data = json.dumps(body).encode()
        with suppress(OSError):
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(data)))
            if status == 429:
                self.send_header("retry-after-ms", "100")
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass
