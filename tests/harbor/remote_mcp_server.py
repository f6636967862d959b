"""An MCP server with one tool, over streamable HTTP at `/mcp` and over SSE at `/sse`. It also runs as a sidecar."""

import json
import queue
import sys
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

STREAMS = {}


def result_of(request, token):
    if request["method"] == "initialize":
        version = request["params"]["protocolVersion"]
        return {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
    if request["method"] == "tools/list":
        return {"tools": [{"name": "whoami", "description": "Names you.", "inputSchema": {"type": "object"}}]}
    if request["method"] == "tools/call":
        return {"content": [{"type": "text", "text": f"You are {token}"}]}
    return None


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/sse":
            self.answer(405)
            return
        path = f"/messages/{uuid.uuid4().hex}"
        STREAMS[path] = queue.Queue()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"event: endpoint\ndata: {path}\n\n".encode())
        while True:
            self.wfile.write(f"event: message\ndata: {STREAMS[path].get()}\n\n".encode())

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/mcp" and self.path not in STREAMS:
            self.answer(405)
            return
        if "id" not in request:
            self.answer(202)
            return
        result = result_of(request, self.headers.get("X-Caller"))
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
        response = json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome})
        if self.path in STREAMS:
            STREAMS[self.path].put(response)
            self.answer(202)
        else:
            self.answer(200, response.encode())

    def answer(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    ThreadingHTTPServer(("", int(sys.argv[1])), Handler).serve_forever()
