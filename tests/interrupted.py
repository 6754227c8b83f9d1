"""Extractions for child processes, which must be able to import them by name."""

import contextlib
import io
import signal
import sys

from lastlayer.cli.main import main
from lastlayer.extract import journal


def extract_committing_often(arguments):
    journal.COMMIT_SECONDS = 0.02
    with contextlib.redirect_stdout(io.StringIO()):
        main(arguments)


def extract_until_killed(arguments):
    journal.Journal.add = lambda *_: signal.raise_signal(signal.SIGKILL)
    main(arguments)


def extract_with_file_limit(arguments, limit, errors):
    """Writes past `limit` bytes fail, as on a full disk."""
    import resource

    journal.COMMIT_SECONDS = 0.02
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    with contextlib.redirect_stderr(io.StringIO()) as said:
        code = main(arguments)
    errors.put(said.getvalue())
    sys.exit(code)
