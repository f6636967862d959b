"""A model server on loopback that plays scripts."""

import json
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from secrets import token_hex
from typing import Any, Self

from coder_eval.testing.protocols import PROTOCOLS, error_body, read_request
from coder_eval.testing.script import Error, Exchange, Reply, Request, Script, Step, Tokens
from coder_eval.testing.vocabulary import translate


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
        """A harness's own housekeeping, such as asking for a title. No script sees it."""
        self.tunnels: set[str] = set()
        """The hosts that it was asked for as a proxy. It refuses them all."""
        self._scripts: dict[str, list[Step] | Callable[[Request], Step]] = {}
        self._errors_served: set[tuple[str, int]] = set()
        self._lock = threading.Lock()
        if scripts is not None:
            for cue, script in scripts.items() if isinstance(scripts, Mapping) else [("", scripts)]:
                self.add(cue, script)

    def add(self, cue: str, script: Script) -> None:
        with self._lock:
            self._scripts[cue] = script if callable(script) else [script] if isinstance(script, str) else list(script)

    def __enter__(self) -> Self:
        self._http = _Http(self)
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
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
            **dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"), self.key),
        }

    def requests(self, *cues: str) -> list[Request]:
        """The requests that these scripts were asked, or that any was."""
        return [exchange.request for exchange in self.exchanges if not cues or exchange.cue in cues]

    def replies(self, *cues: str) -> list[Reply]:
        return [e.answer for e in self.exchanges if isinstance(e.answer, Reply) and (not cues or e.cue in cues)]

    def tokens(self, *cues: str) -> Tokens:
        return Tokens.total(reply.tokens for reply in self.replies(*cues))

    def answer(self, request: Request) -> Reply | Error:
        if (text := _housekeeping(request)) is not None:
            reply = Reply(text, tokens=Tokens(11, 7))
            self.side_exchanges.append(Exchange(request, None, reply))
            return reply
        with self._lock:
            cue, since = self._choose(request)
            step = Error(400, "no script's cue is in the prompt") if cue is None else self._step(cue, request, since)
        chosen = step(request) if callable(step) else step
        answer = chosen if isinstance(chosen, Error) else _as_sent(chosen, request)
        self.exchanges.append(Exchange(request, cue, answer))
        return answer

    def _choose(self, request: Request) -> tuple[str | None, int]:
        for index, said in reversed(list(enumerate(request.messages))):
            if said.role == "user" and (cues := [cue for cue in self._scripts if cue and cue in said.text]):
                return max(cues, key=len), index
        return ("" if "" in self._scripts else None), 0

    def _step(self, cue: str, request: Request, since: int) -> Step | Callable[[Request], Step]:
        script, skip = self._scripts[cue], request.replies(since)
        if callable(script):
            return script
        for index, step in enumerate(script):
            if not isinstance(step, Error):
                if not skip:
                    return step
                skip -= 1
            elif not skip and (index == len(script) - 1 or (cue, index) not in self._errors_served):
                self._errors_served.add((cue, index))
                return step
        return "Done."


def _as_sent(step: Step, request: Request) -> Reply:
    reply = step if isinstance(step, Reply) else Reply(step)  # type: ignore[arg-type]
    tokens = reply.tokens
    if not PROTOCOLS[request.protocol].cache_writes:
        tokens = Tokens(tokens.uncached_input + tokens.cache_creation, tokens.output, 0, tokens.cache_read)
    calls = translate(reply.text, reply.calls, request)
    return Reply(reply.text, *calls, tokens=tokens, thinking=reply.thinking, wait=reply.wait, ending=reply.ending)


def _housekeeping(request: Request) -> str | None:
    """The answer to a request that a harness makes for itself: OpenCode's title, Gemini CLI's routing and checks."""
    if request.tools:
        return None
    if schema := request.body.get("generationConfig", {}).get("responseJsonSchema"):
        return json.dumps(_example(schema))
    return "A title" if "You are a title generator" in request.system else None


def _example(schema: Mapping[str, Any]) -> Any:
    if "properties" in schema:
        return {name: _example(part) for name, part in schema["properties"].items()}
    plain = {"string": "scripted", "boolean": False, "array": []}.get(schema.get("type", "").lower(), 1)
    return schema.get("enum", [plain])[0]


class _Http(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, model: ModelServer) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model = model


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Http

    def handle(self) -> None:
        with suppress(ConnectionError):  # An agent that is stopped hangs up.
            super().handle()

    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = read_request(self.path, headers, self._body())
        if request is None:
            return self._fail(Error(404, f"{self.path} is not a model's address"), "")
        answer = self.server.model.answer(request)
        if isinstance(answer, Error):
            return self._fail(answer, request.protocol)
        if answer.wait:
            answer.wait()
        protocol = PROTOCOLS[request.protocol]
        whole = protocol.whole(answer, request.model)
        frames = protocol.frames(whole) if request.stream else [json.dumps(whole).encode()]
        content_type = protocol.stream_type if request.stream else "application/json"
        return self._send(200, {"Content-Type": content_type}, b"".join(frames), cut=answer.ending == "cut")

    def do_GET(self) -> None:
        self._fail(Error(404, "only POST is served"), "")

    def do_CONNECT(self) -> None:
        self.server.model.tunnels.add(self.path)
        self._fail(Error(403, "only the model is served"), "")

    def _body(self) -> bytes:
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:size])
        self.rfile.readline()
        return b"".join(chunks)

    def _fail(self, error: Error, protocol: str) -> None:
        headers = {"Content-Type": "application/json"}
        if error.retry_after is not None:
            headers["Retry-After"] = f"{error.retry_after:g}"
        self._send(error.status, headers, json.dumps(error_body(error, protocol)).encode())

    def _send(self, status: int, headers: Mapping[str, str], body: bytes, cut: bool = False) -> None:
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)
        self.close_connection |= cut

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are in `exchanges`, not on stderr."""
