"""From a URL to an open ledger."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ccs_core.ledger import FOLDER
from ccs_core.ledger.database import Database
from ccs_core.ledger.ledger import Ledger
from ccs_core.ledger.retention import Retention
from ccs_core.ledger.sqlite import Sqlite
from ccs_core.log import log
from ccs_core.protocol.errors import InvalidInput, LedgerError, MissingDependency

_SQLITE = "sqlite:///"
_PARAMETERS = re.compile(r"([^?]*)\?((?:\w+=.*)?)", re.DOTALL)
_FORMS = "Use sqlite:///relative/path, sqlite:////absolute/path, postgresql://… or memory://."


def named_url(url: str | None) -> str | None:
    """The URL that the user chose, if any."""
    return (os.environ.get("CCS_URL") or None) if url is None else url


def default_url(root: Path | None = None) -> str:
    return f"{_SQLITE}{(root or Path.cwd()).resolve() / FOLDER / 'ledger.db'}"


def sqlite_path(url: str) -> Path | None:
    if not url.startswith(_SQLITE) or url.removeprefix(_SQLITE) in ("", ":memory:"):
        return None
    try:
        path = Path(url.removeprefix(_SQLITE)).expanduser().resolve()
        # `exists` raises for a name that the disk can't have.
        if not path.exists() and (name := _PARAMETERS.fullmatch(url.removeprefix(_SQLITE))):
            _check_parameters(name[2])
            return sqlite_path(_SQLITE + name[1])
    except (OSError, RuntimeError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InvalidInput(f"{url!a:.200} is not a usable path: {cause}") from None
    return path


def _check_parameters(query: str) -> None:
    """Those that people bring along from other libraries' URLs, and that change nothing here."""
    for parameter in filter(None, query.split("&")):
        if (name := parameter.partition("=")[0]) not in ("timeout", "check_same_thread"):
            raise InvalidInput(
                f"A SQLite ledger's URL can't take the parameter {name!a:.60}. Give the path alone."
            )


def open_ledger(url: str, *, retention: Retention, timeout: float, create: bool = True) -> Ledger:
    database = _connect(url, timeout, create)
    try:
        return Ledger(database, retention, create=create)
    except BaseException:
        database.close()
        raise


@contextmanager
def scratch_url(url: str) -> Iterator[str]:
    """A ledger to throw away, on the same disk or server as `url`, whose own data is left alone."""
    if url == "memory://":
        raise InvalidInput("memory:// is private to one process. Name a file or a server.")
    if path := sqlite_path(url):
        import tempfile  # Slow to import, and rarely needed.

        folder = next(parent for parent in path.parents if parent.exists())
        with tempfile.TemporaryDirectory(prefix=".ccs-scratch-", dir=folder) as scratch:
            yield f"{_SQLITE}{scratch}/ledger.db"
        return
    url += f"{'&' if '?' in url else '?'}schema=ccs_scratch_{os.urandom(6).hex()}"
    database = _connect(url, timeout=30, create=True)
    try:
        yield url
    finally:
        with closing(database):
            database.destroy()  # type: ignore[attr-defined]


def _connect(url: str, timeout: float, create: bool) -> Database:
    if not isinstance(url, str) or "\0" in url:
        raise InvalidInput(f"A ledger's URL must be plain text. {_FORMS}")
    if url == "memory://":
        return Sqlite(None, timeout)
    if path := sqlite_path(url):
        if create:
            _create_private(path)
        elif not path.exists():
            raise LedgerError(f"There is no ledger at {path}. Name one with --url or CCS_URL.")
        if _PARAMETERS.fullmatch(path.name):
            log.warning(
                "The ledger %s has a URL's parameters in its name, and is not the one without "
                "them. Stop its users and rename it, or move it with `ccs copy`.",
                path,
            )
        return Sqlite(path, timeout)
    if url.startswith(("postgresql://", "postgres://")):
        try:
            from ccs_core.ledger.postgres import Postgres
        except ImportError as error:
            raise MissingDependency.for_extra("postgres", error) from error
        return Postgres(url, timeout)
    # The rest of a URL that we can't parse may hold a password, so only its scheme is shown.
    scheme = re.match(r"[\w+.-]{1,32}://", url)
    shown = f"that starts with {scheme[0]!r}" if scheme else "with no scheme"
    raise InvalidInput(f"Can't use a ledger URL {shown} in this form. {_FORMS}")


def _create_private(path: Path) -> None:
    """A ledger holds copies of the user's memory: keep it from other users, and out of git."""
    try:
        if path.exists():
            return
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if path.parent.name == FOLDER:
            (path.parent / ".gitignore").write_text("*\n")
        # Linked into place, because closing a descriptor of the ledger itself would drop the
        # file locks of a thread that has opened it in the meantime.
        draft = path.with_name(f"{path.name}-{os.urandom(6).hex()}")
        draft.touch(mode=0o600)
        with suppress(OSError):  # It exists by now, or there are no links here.
            os.link(draft, path)
        draft.unlink()
        if not path.exists():
            path.touch(mode=0o600)
    except OSError as error:
        raise LedgerError(f"The ledger {path} can't be created: {error.strerror}.") from error
