"""Serve the page on which a person labels photos, for `label` and `review`."""

import contextlib
import signal
import sys
import threading
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # every command builds the parser, so the server is imported only to run it
    from lastlayer.review.queue import Queue
    from lastlayer.review.server import PageServer


def add_page_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--port", type=int, help="of the page (default: the same each time for these labels)")
    add("--share", action="store_true", help="let others on the network in, by a secret link")


def serve_page(queue: "Queue", arguments: Namespace) -> None:
    """Run until Ctrl-C or SIGTERM, then print the verdict and the next command."""
    import webbrowser

    from lastlayer.review.address import secret_file, shared_secret, usual_port

    secret = shared_secret(queue.store) if arguments.share else ""
    server = _listen(queue, arguments.port, secret)
    with server, contextlib.suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        lines = [f"Label at {server.address} and stop with Ctrl-C."]
        if arguments.port is None and server.port != (usual := usual_port(queue.store)):
            lines.append(f"The usual port, {usual}, is in use: is this running already?")
        if secret:
            lines += [
                f"Others on this network can join at {server.shared_address}",
                "Whoever has that link can see and label these photos, and it is not encrypted. "
                f"For a new link, delete {secret_file(queue.store)} and start again.",
            ]
        print(*lines, sep="\n", flush=True)
        if sys.stdout.isatty():
            threading.Thread(target=webbrowser.open, args=(server.address,), daemon=True).start()
        server.serve_forever()
    server.desk.stop_saving()
    if queue.store.file.exists():
        print(f"\nThe labels are in {queue.store.file}.", flush=True)
    status = server.desk.status()
    print(status.verdict, *status.notes, sep="\n")
    if status.next_command:
        print(f"{'Next' if status.can_stop else 'When you are done'}: {status.next_command}")


def _listen(queue: "Queue", port: int | None, secret: str) -> "PageServer":
    from lastlayer.review.address import usual_port
    from lastlayer.review.server import PageServer

    if port is None:
        with contextlib.suppress(OSError):
            return PageServer(queue, usual_port(queue.store), secret)
    try:
        return PageServer(queue, port or 0, secret)
    except (OSError, OverflowError) as error:
        raise OSError(f"cannot listen on port {port} ({error}): give another --port") from error
