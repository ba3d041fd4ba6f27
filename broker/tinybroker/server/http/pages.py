"""Which requests are the console's, and the headers that each answer to them carries."""

from http import HTTPStatus

from tinybroker.server.http.messages import HttpRequest, HttpResponse, plain_text

PREFIX = "/console/"
HEADERS = (
    (
        "Content-Security-Policy",
        "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'",  # so that no string can become markup
    ),
    ("Referrer-Policy", "same-origin"),  # the supervisor's URL holds a secret
    ("Cache-Control", "no-store"),
)


def is_for_console(request: HttpRequest) -> bool:
    """The registry answers at `/` too, and its clients do not ask for HTML.

    Java's HttpURLConnection does by default, but lists image/gif beside it, as no browser does.
    """
    if request.path == "/":
        accepted = request.headers.get("accept", "").lower()
        wants_page = "text/html" in accepted and "image/gif" not in accepted
        return wants_page and request.method in ("GET", "HEAD")
    return f"{request.path}/".startswith(PREFIX)


def refusal(status: HTTPStatus, message: str) -> HttpResponse:
    return plain_text(status, f"{message}.")._replace(headers=HEADERS)
