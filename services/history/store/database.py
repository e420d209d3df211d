"""Connects to the database, and keeps its tables at the version that the code expects."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, Insert, Table, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from shared.errors import MusterError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_MIGRATIONS = Path(__file__).parent / "migrations"
_DRIVERS = {
    "sqlite": "sqlite",
    "postgresql": "postgresql+psycopg",
    "postgres": "postgresql+psycopg",
}
# Without these, a server that has gone silent holds a thread for many minutes.
_POSTGRESQL_TIMEOUTS = {
    "connect_timeout": "5",
    "tcp_user_timeout": "30000",
    "keepalives_idle": "10",
}


class Unavailable(Exception):
    """The database cannot be used at present."""


class Database:
    def __init__(self, url: str) -> None:
        """Raises MusterError if the URL is wrong. It does not connect yet."""
        self._url = _parse(url)
        self._engine = _engine(self._url)
        # A question is several queries, which must see the same writes.
        level = "SERIALIZABLE" if self._engine.name == "sqlite" else "REPEATABLE READ"
        self._reader = self._engine.execution_options(isolation_level=level)

    def close(self) -> None:
        self._engine.dispose()

    def migrate(self, revision: str = "head") -> None:
        """Create or upgrade the tables, in one transaction."""
        config = Config()
        config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        with _availability():
            if self._engine.name == "sqlite":
                Path(self._url.database or "").parent.mkdir(parents=True, exist_ok=True)
            with self._engine.begin() as config.attributes["connection"]:
                try:
                    command.upgrade(config, revision)
                except CommandError as error:
                    raise Unavailable(f"a later Muster has upgraded it: {error}") from error

    def write(
        self,
        work: Callable[Concatenate[Connection, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Run `work` in a transaction. Raises Unavailable."""
        with _availability(), self._engine.begin() as connection:
            return work(connection, *args, **kwargs)

    def read(
        self,
        work: Callable[Concatenate[Connection, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Run `work` on one snapshot of the database. Raises Unavailable."""
        with _availability(), self._reader.connect() as connection:
            return work(connection, *args, **kwargs)


def upsert(
    connection: Connection, table: Table, rows: Sequence[dict[str, Any]], add: bool = False
) -> None:
    """Insert rows. One whose key is taken replaces the old values or, with `add`, adds to them."""
    if rows:
        connection.execute(_upsert_statement(connection.dialect.name, table, add), rows)


@cache
def _upsert_statement(dialect: str, table: Table, add: bool) -> Insert:
    statement = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    new = statement.excluded
    values = {c.name: c + new[c.name] if add else new[c.name] for c in table.c if not c.primary_key}
    return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=values)


def _parse(text: str) -> URL:
    """The error leaves the URL out, since that may hold a password."""
    wrong = MusterError(
        "history.url must be like sqlite:///PATH or postgresql://USER@HOST:PORT/DATABASE"
    )
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise wrong from None
    driver = _DRIVERS.get(url.get_backend_name())
    if not driver or (driver == "sqlite" and (url.host or url.database in (None, "", ":memory:"))):
        raise wrong
    defaults = {} if driver == "sqlite" else _POSTGRESQL_TIMEOUTS
    return url.set(drivername=driver, query={**defaults, **url.query})


def _engine(url: URL) -> Engine:
    engine = create_engine(url, pool_pre_ping=True, hide_parameters=True)
    if engine.name == "sqlite":

        @event.listens_for(engine, "connect")
        def configure(connection: Any, _record: object) -> None:
            connection.execute("PRAGMA journal_mode=WAL")  # Readers do not block the writer.

        @event.listens_for(engine, "begin")
        def begin(connection: Connection) -> None:
            # Python's driver begins no transaction for a read or for a change to the schema.
            connection.exec_driver_sql("BEGIN")

    return engine


@contextmanager
def _availability() -> Iterator[None]:
    try:
        yield
    except (SQLAlchemyError, OSError) as error:
        cause = error.orig if isinstance(error, DBAPIError) else error
        raise Unavailable(str(cause).strip().partition("\n")[0]) from error
