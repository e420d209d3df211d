"""Serves the files in `page/` as they are."""

from functools import partial
from pathlib import Path

from aiohttp import web

_DIRECTORY = Path(__file__).parent / "page"
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
# The browser itself then refuses inline code, and whatever comes from elsewhere.
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def add_page(app: web.Application) -> None:
    for file in _DIRECTORY.iterdir():
        if file.suffix in _TYPES:
            path = "/" if file.name == "index.html" else f"/{file.name}"
            app.router.add_get(path, partial(_serve, file))


async def _serve(file: Path, _request: web.Request) -> web.FileResponse:
    content_type = f"{_TYPES[file.suffix]}; charset=utf-8"
    return web.FileResponse(file, headers={**_HEADERS, "Content-Type": content_type})
