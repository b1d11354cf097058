"""The HTTP routes. See docs/http.md."""

import hmac
from typing import TypeVar

import msgspec
from flask import Flask, Response, request
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder
from werkzeug.exceptions import (
    BadRequest,
    HTTPException,
    RequestEntityTooLarge,
    ServiceUnavailable,
)

from stream_svm.errors import Fault, StreamSVMError
from stream_svm.web import bodies
from stream_svm.web.interface import Service
from stream_svm.web.page import build_page
from stream_svm.web.readings import Readings
from stream_svm.web.status import status

T = TypeVar("T")

UNGUARDED = frozenset({"/healthz", "/readyz"})
SWITCH = {"true": True, "1": True, "false": False, "0": False}


def make_app(
    service: Service, registry: CollectorRegistry, readings: Readings, token: str | None
) -> Flask:
    routes = Routes(service, registry, readings, token)
    app = Flask(__name__, static_folder=None)
    app.before_request(routes.guard)
    app.get("/")(routes.page)
    app.get("/status")(routes.status)
    app.get("/healthz")(routes.healthz)
    app.get("/readyz")(routes.readyz)
    app.get("/metrics")(routes.metrics)
    app.get("/model")(routes.model)
    app.post("/predict")(routes.predict)
    app.register_error_handler(HTTPException, _refusal)
    app.register_error_handler(StreamSVMError, _outage)
    app.after_request(_add_headers)
    return app


class Routes:
    def __init__(
        self, service: Service, registry: CollectorRegistry, readings: Readings, token: str | None
    ) -> None:
        self._service = service
        self._registry = registry
        self._readings = readings
        self._token = token
        self._page = build_page()

    def guard(self) -> Response | None:
        if not self._token or request.path in UNGUARDED or _bears(self._token):
            return None
        # A browser cannot send the header by itself. The page holds no data and asks for the token.
        if request.path == "/":
            response = self.page()
        else:
            response = _json({"error": "send the header 'Authorization: Bearer TOKEN'"})
        response.status_code = 401
        response.headers["WWW-Authenticate"] = "Bearer"
        return response

    def page(self) -> Response:
        return Response(self._page.html, headers={"Content-Security-Policy": self._page.policy})

    def status(self) -> Response:
        return _json(status(self._readings))

    def healthz(self) -> Response:
        return _probe(None if self._service.alive() else "the main loop is stuck")

    def readyz(self) -> Response:
        return _probe(self._service.not_ready())

    def metrics(self) -> Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return Response(encode(self._registry), content_type=content_type)

    def model(self) -> Response:
        return _json(self._restored(self._service.describe()))

    def predict(self) -> Response:
        explain, body = _wants_explanation(), _body()
        many = bodies.is_list(body)
        if many and explain and len(body) > bodies.MAX_EXPLAINED_LIST_BYTES:
            raise RequestEntityTooLarge(
                f"a list to explain may have {bodies.MAX_EXPLAINED_LIST_BYTES:,} bytes: split it"
            )
        messages = bodies.split(body) if many else [body]
        results = self._restored(self._service.predict(messages, explain))
        if many:
            return _json([_answer(result) for result in results])
        return _json(_answer(results[0]), 400 if isinstance(results[0], Fault) else 200)

    def _restored(self, answer: T | None) -> T:
        if answer is None:
            raise ServiceUnavailable(self._service.not_ready() or "no model is restored yet")
        return answer


def _bears(token: str) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    # WSGI hands over a header's bytes as Latin-1.
    matches = hmac.compare_digest(given.strip().encode("latin-1"), token.encode())
    return matches and scheme.lower() == "bearer"


def _wants_explanation() -> bool:
    value = request.args.get("explain", "false").lower()
    if value not in SWITCH:
        raise BadRequest("explain must be true or false")
    return SWITCH[value]


def _body() -> bytes:
    # waitress has gathered a chunked body by now, so every request states its length.
    if (request.content_length or 0) > bodies.MAX_BODY_BYTES:
        raise RequestEntityTooLarge(f"the body is over {bodies.MAX_BODY_BYTES:,} bytes")
    return request.get_data()


def _answer(result: dict[str, object] | Fault) -> dict[str, object]:
    if isinstance(result, Fault):
        return {"error": result.detail, "reason": result.reason}
    return result


def _json(body: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(body) + b"\n", status, mimetype="application/json")


def _probe(trouble: str | None) -> Response:
    return Response(f"{trouble or 'ok'}\n", 503 if trouble else 200, mimetype="text/plain")


def _refusal(error: HTTPException) -> Response:
    response = _json({"error": error.description}, error.code or 500)
    response.headers.extend([pair for pair in error.get_headers() if pair[0] != "Content-Type"])
    return response


def _outage(error: StreamSVMError) -> Response:
    return _json({"error": str(error)}, 503)


def _add_headers(response: Response) -> Response:
    response.headers["Cache-Control"] = "no-store"
    response.headers["X-Content-Type-Options"] = "nosniff"
    return response
