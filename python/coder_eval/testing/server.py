"""A model server on loopback that plays scripts."""

import json
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from secrets import token_hex
from typing import Any, Self

from coder_eval.testing.native_tools import native_calls
from coder_eval.testing.protocols import PROTOCOLS, error_body, openai, read_request
from coder_eval.testing.script import Error, Exchange, ReceivedRequest, Reply, Script, ScriptStep, Tokens

_ScriptFunction = Callable[[ReceivedRequest], ScriptStep]

_SHUTDOWN_POLL_SECONDS = 0.02
_EXAMPLE_VALUES = {"string": "scripted", "boolean": False, "array": []}


class ModelServer:
    """Speaks the Anthropic, Bedrock, OpenAI and Gemini APIs, and records all that it serves.

    `scripts` maps cues to scripts. A request gets the script whose cue is in its latest prompt that has one, and the
    reply that follows those already given to that prompt, so any number of conversations can share a server. A script
    alone, or the cue `""`, answers whatever no other cue does.
    """

    def __init__(self, scripts: Mapping[str, Script] | Script | None = None) -> None:
        self.key = f"sk-scripted-{token_hex(16)}"
        self.exchanges: list[Exchange] = []
        self.side_exchanges: list[Exchange] = []
        """The requests that a harness makes for itself, such as for a title. No script sees them."""
        self.tunnels: set[str] = set()
        """The hosts that the server was asked to reach as a proxy. It refuses them all."""
        self._scripts: dict[str, list[ScriptStep] | _ScriptFunction] = {}
        self._errors_served: set[tuple[str, int]] = set()
        self._lock = threading.Lock()
        if isinstance(scripts, Mapping):
            for cue, script in scripts.items():
                self.add(cue, script)
        elif scripts is not None:
            self.add("", scripts)

    def add(self, cue: str, script: Script) -> None:
        with self._lock:
            if callable(script):
                self._scripts[cue] = script
            elif isinstance(script, str):
                self._scripts[cue] = [script]
            else:
                self._scripts[cue] = list(script)

    def __enter__(self) -> Self:
        self._http = _HttpServer(self)
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        thread = threading.Thread(target=self._http.serve_forever, args=(_SHUTDOWN_POLL_SECONDS,), daemon=True)
        thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._http.shutdown()
        self._http.server_close()

    @property
    def env(self) -> dict[str, str]:
        """The variables that point every harness, judge and simulator at this server."""
        return {
            "ANTHROPIC_BASE_URL": self.url,
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": self.key,
            "OPENAI_API_KEY": self.key,
            "GEMINI_API_KEY": self.key,
        }

    def requests(self, *cues: str) -> list[ReceivedRequest]:
        """The requests to the scripts with these cues, or to every script if no cue is given."""
        return [exchange.request for exchange in self._exchanges_of(cues)]

    def replies(self, *cues: str) -> list[Reply]:
        replies = []
        for exchange in self._exchanges_of(cues):
            if isinstance(exchange.answer, Reply):
                replies.append(exchange.answer)
        return replies

    def tokens(self, *cues: str) -> Tokens:
        return Tokens.total(reply.tokens for reply in self.replies(*cues))

    def answer(self, request: ReceivedRequest) -> Reply | Error:
        side_answer = _answer_side_request(request)
        if side_answer is not None:
            reply = Reply(side_answer, tokens=Tokens(uncached_input=11, output=7))
            self.side_exchanges.append(Exchange(request, None, reply))
            return reply

        with self._lock:
            cue, prompt_index = self._find_cue(request)
            step = self._next_step(cue, request.replies(prompt_index))
        # A script's function may block, so it runs outside the lock.
        if callable(step):
            step = step(request)
        answer = _as_sent(step, request)
        self.exchanges.append(Exchange(request, cue, answer))
        return answer

    def _exchanges_of(self, cues: tuple[str, ...]) -> list[Exchange]:
        if not cues:
            return self.exchanges
        return [exchange for exchange in self.exchanges if exchange.cue in cues]

    def _find_cue(self, request: ReceivedRequest) -> tuple[str | None, int]:
        """The longest cue in the latest prompt that has one, and the index of that prompt's message."""
        for index in reversed(range(len(request.messages))):
            message = request.messages[index]
            if message.role != "user":
                continue
            cues = [cue for cue in self._scripts if cue and cue in message.text]
            if cues:
                return max(cues, key=len), index
        if "" in self._scripts:
            return "", 0
        return None, 0

    def _next_step(self, cue: str | None, replies_given: int) -> ScriptStep | _ScriptFunction:
        if cue is None:
            return Error(400, "no script's cue is in the prompt")
        script = self._scripts[cue]
        if callable(script):
            return script

        # An error does not appear in the conversation, so the server has to remember which ones it has served.
        replies_passed = 0
        for index, step in enumerate(script):
            is_due = replies_passed == replies_given
            if isinstance(step, Error):
                is_last = index == len(script) - 1
                if is_due and (is_last or (cue, index) not in self._errors_served):
                    self._errors_served.add((cue, index))
                    return step
            elif is_due:
                return step
            else:
                replies_passed += 1
        return "Done."


def _as_sent(step: ScriptStep, request: ReceivedRequest) -> Reply | Error:
    """Puts a step into the harness's own tools and the protocol's own buckets of tokens."""
    if isinstance(step, Error):
        return step
    reply = step if isinstance(step, Reply) else Reply(step)
    tokens = reply.tokens
    if not PROTOCOLS[request.protocol].has_cache_writes:
        tokens = Tokens(
            uncached_input=tokens.uncached_input + tokens.cache_creation,
            output=tokens.output,
            cache_read=tokens.cache_read,
        )
    return Reply(
        reply.text,
        *native_calls(reply, request),
        tokens=tokens,
        thinking=reply.thinking,
        wait=reply.wait,
        ending=reply.ending,
    )


def _answer_side_request(request: ReceivedRequest) -> str | None:
    """Answers a request for a title, and Gemini CLI's routing and checks. Any other request gives None."""
    if request.tools:
        return None
    schema = request.body.get("generationConfig", {}).get("responseJsonSchema")
    if schema:
        return json.dumps(_example_of(schema))
    if "You are a title generator" in request.system or "You name coding-agent sessions" in request.system:
        return "A title"
    return None


def _example_of(schema: Mapping[str, Any]) -> Any:
    """A value that fits a JSON Schema."""
    if "properties" in schema:
        return {name: _example_of(part) for name, part in schema["properties"].items()}
    if "enum" in schema:
        return schema["enum"][0]
    kind = schema.get("type", "").lower()
    return _EXAMPLE_VALUES.get(kind, 1)


class _HttpServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, model: ModelServer) -> None:
        super().__init__(("127.0.0.1", 0), _HttpHandler)
        self.model = model


class _HttpHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _HttpServer

    def handle(self) -> None:
        with suppress(ConnectionError):  # An agent that is stopped hangs up.
            super().handle()

    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = read_request(self.path, headers, self._read_body())
        if self.path.endswith("/alpha/search"):
            self._send_search_results()
            return
        if request is None:
            self._send_error(Error(404, f"{self.path} is not a model's address"))
            return
        answer = self.server.model.answer(request)
        if isinstance(answer, Error):
            self._send_error(answer, request.protocol)
        else:
            self._send_reply(answer, request)

    def do_GET(self) -> None:
        self._send_error(Error(404, "only POST is served"))

    def do_CONNECT(self) -> None:
        self.server.model.tunnels.add(self.path)
        self._send_error(Error(403, "only the model is served"))

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are recorded in `exchanges`, so nothing goes to stderr."""

    def _read_body(self) -> bytes:
        if "Transfer-Encoding" not in self.headers:
            length = int(self.headers.get("Content-Length", 0))
            return self.rfile.read(length)
        chunks: list[bytes] = []
        while True:
            size = int(self.rfile.readline(), 16)
            chunks.append(self.rfile.read(size))
            self.rfile.readline()  # Each chunk ends with a line break, the empty last one too.
            if size == 0:
                return b"".join(chunks)

    def _send_reply(self, reply: Reply, request: ReceivedRequest) -> None:
        if reply.wait:
            reply.wait()
        wire_format = PROTOCOLS[request.protocol]
        response = wire_format.response(reply, request.model)
        if openai.asks_for_compaction(request.body):
            response["output"] = [openai.compaction_item(request.replies())]
        if request.stream:
            content_type = wire_format.stream_type
            body = b"".join(wire_format.frames(response))
        else:
            content_type = "application/json"
            body = json.dumps(response).encode()
        self._send_head(200, {"Content-Type": content_type}, len(body))
        if reply.ending == "cut":
            body = body[: len(body) // 2]
            self.close_connection = True
        self.wfile.write(body)

    def _send_search_results(self) -> None:
        """With newer models, Codex searches the web by a request of its own."""
        body = json.dumps({"output": "Scripted search results."}).encode()
        self._send_head(200, {"Content-Type": "application/json"}, len(body))
        self.wfile.write(body)

    def _send_error(self, error: Error, protocol: str = "anthropic") -> None:
        headers = {"Content-Type": "application/json"}
        if error.retry_after is not None:
            headers["Retry-After"] = f"{error.retry_after:g}"
        body = json.dumps(error_body(error, protocol)).encode()
        self._send_head(error.status, headers, len(body))
        self.wfile.write(body)

    def _send_head(self, status: int, headers: Mapping[str, str], length: int) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(length))
        self.end_headers()
