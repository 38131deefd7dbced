"""A profile's SQLite file: transactions and backups. docs/formats.md describes its tables."""

import contextlib
import datetime as dt
import functools
import json
import os
import sqlite3
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from openclaw_jax.alignment.redaction import redacted, redacted_json
from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import check_version, write_atomically
from openclaw_jax.io.folders import hold

FORMAT_VERSION = 4
_APPLICATION = 0x4F434A41  # "OCJA"
_TIMEOUT_SECONDS = 60.0  # to wait for another process's transaction
_TABLES = {
    "decisions": """
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, time TEXT NOT NULL,
        open INTEGER NOT NULL, context_key TEXT NOT NULL, exact_key TEXT NOT NULL,
        state TEXT NOT NULL, advice TEXT, chances TEXT, probability REAL,
        rating REAL, correction TEXT, complained_at INTEGER""",
    "outcomes": """
        number INTEGER PRIMARY KEY AUTOINCREMENT, decision INTEGER NOT NULL UNIQUE,
        time TEXT NOT NULL, result_key TEXT NOT NULL, action TEXT NOT NULL, workflow TEXT NOT NULL,
        facts TEXT NOT NULL, signals TEXT NOT NULL, reward REAL NOT NULL""",
    "totals": """
        task_type TEXT, kind TEXT, name TEXT, reward REAL NOT NULL, tasks INTEGER NOT NULL,
        PRIMARY KEY (task_type, kind, name)""",
    "notes": "name TEXT PRIMARY KEY, value TEXT NOT NULL",
    "models": """
        name TEXT PRIMARY KEY, recipe TEXT NOT NULL, crc32 INTEGER NOT NULL,
        arrays BLOB NOT NULL""",
}
# The migration from version 1 to 2. A new store is also created as version 1, and then migrated.
_TO_VERSION_2 = (
    "ALTER TABLE decisions ADD COLUMN technologies TEXT",
    "ALTER TABLE decisions ADD COLUMN note TEXT",
    "ALTER TABLE decisions ADD COLUMN words TEXT",
    "CREATE INDEX complaints ON decisions (complained_at) WHERE complained_at >= 0",
    "CREATE TABLE standing_preferences (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, "
    "time TEXT NOT NULL, text TEXT NOT NULL, project TEXT, technology TEXT, task_type TEXT)",
    "CREATE TABLE conversations (id TEXT PRIMARY KEY, seen REAL NOT NULL, "
    "open INTEGER NOT NULL, state TEXT NOT NULL)",
    "PRAGMA user_version = 2",
)
_TO_VERSION_3 = (
    "ALTER TABLE decisions ADD COLUMN project TEXT",
    "UPDATE decisions SET note = redacted(note), words = redacted_json(words), "
    "technologies = redacted_json(technologies)",
    "UPDATE standing_preferences SET text = redacted(text), technology = redacted(technology)",
    "UPDATE standing_preferences SET project = redacted(project) WHERE project LIKE '%://%'",
    "UPDATE outcomes SET workflow = redacted(workflow)",
    "UPDATE OR REPLACE totals SET name = redacted(name) WHERE kind = 'workflow'",
    "UPDATE conversations SET state = redacted_json(state)",
    "UPDATE notes SET value = redacted_json(value)",
    "PRAGMA user_version = 3",
)
_TO_VERSION_4 = (
    *(f"ALTER TABLE decisions ADD COLUMN {x} INTEGER" for x in ("accepted", "approved")),
    *(f"ALTER TABLE decisions ADD COLUMN {x} TEXT" for x in ("once", "before")),
    "CREATE INDEX corrected ON decisions (number) WHERE correction != '{}'",
    "CREATE INDEX revised ON decisions (number) WHERE before IS NOT NULL",
    "PRAGMA user_version = 4",
)


class Damaged(InputError):
    """The store is damaged, or the file is not an alignment store."""

    def __init__(self, path: Path, problem: object) -> None:
        super().__init__(
            f"{path} is damaged, or no alignment store ({problem}). It was left as it is. Restore "
            "it from a copy, or run `openclaw-jax align reset`, which keeps it as a backup."
        )


def now() -> str:
    """The time in UTC."""
    return dt.datetime.now(dt.UTC).isoformat(timespec="seconds")


class Database:
    """One file, shared safely by threads and processes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._opened: tuple[int, int] | None = None

    @contextlib.contextmanager
    def transaction(self, *, write: bool, flush: bool = True) -> Iterator[sqlite3.Connection]:
        """Open a transaction. Its commit survives a kill and, with `flush`, a power cut."""
        with self._lock, self._explained():
            connection = self._connect()
            connection.execute(f"PRAGMA synchronous = {'FULL' if flush else 'NORMAL'}")
            # Leave most checkpoints to flushing transactions, which wait for the disk anyway.
            connection.execute(f"PRAGMA wal_autocheckpoint = {1000 if flush else 4000}")
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            with connection:
                yield connection

    def empty_write_ahead_log(self) -> None:
        """Truncate the write-ahead log, so that deleted data does not remain in it."""
        with self._lock, self._explained():
            self._connect().execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        """Close the connection. The next transaction opens it again."""
        with self._lock:
            if self._connection is not None:
                self._connection.close()
            self._connection = None

    def reset(self) -> Path:
        """Empty the store, and return the path of its backup. A damaged file becomes the backup."""
        stamp = f"{dt.datetime.now(dt.UTC):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"
        backup = self.path.with_name(f"{self.path.stem}.backup-{stamp}{self.path.suffix}")
        try:
            with self.transaction(write=True) as connection:
                if (problem := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                    raise Damaged(self.path, problem)
                with contextlib.closing(sqlite3.connect(self.path)) as reader:
                    reader.execute("VACUUM INTO ?", (os.fspath(backup),))
                for table in (*_TABLES, "standing_preferences", "conversations"):
                    connection.execute(f"DELETE FROM {table}")
        except Damaged:
            self.close()
            for ending in ("-wal", "-shm", ""):
                with contextlib.suppress(FileNotFoundError):
                    os.replace(f"{self.path}{ending}", f"{backup}{ending}")
        return backup

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            self.close()
            if _reason(error) == "BUSY":
                raise InputError(f"Another process keeps {self.path} locked. Try again.") from None
            if _reason(error) in ("CANTOPEN", "READONLY", "FULL", "IOERR", "PERM"):
                raise InputError(
                    f"Cannot use {self.path}: {error}. Check the folder's rights and free space."
                ) from None
            raise Damaged(self.path, error) from None

    def _identity(self) -> tuple[int, int] | None:
        """The process id and the file's inode, which change after a fork or a replaced file."""
        try:
            return os.getpid(), self.path.stat().st_ino
        except OSError:
            return None

    def _connect(self) -> sqlite3.Connection:
        if self._connection is not None and self._identity() == self._opened:
            return self._connection
        self.close()
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot make {self.path.parent}: {error.strerror}. Choose another home folder."
            ) from None
        if not self.path.exists():
            with hold(self.path.parent, wait=True):
                self._make()
        connection = sqlite3.connect(
            self.path, timeout=_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
        )
        weakref.finalize(self, connection.close)  # for an engine that is dropped without `close`
        connection.execute("PRAGMA secure_delete = ON")
        connection.row_factory = sqlite3.Row
        self._connection, self._opened = connection, None
        if self._is_empty(connection):
            self.close()
            raise Damaged(self.path, "it is empty")
        _use_write_ahead_log(connection)
        if _upgrade(connection):
            # The secrets that were taken out must not remain in unused pages or in the log.
            connection.execute("VACUUM")
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self._opened = self._identity()
        return connection

    def _make(self) -> None:
        """Create the store atomically, so that an empty file is always a damaged one."""
        if not self.path.exists():
            with contextlib.closing(sqlite3.connect(":memory:")) as connection:
                _create(connection)
                for ending in ("-wal", "-shm"):  # left by a store that was deleted
                    Path(f"{self.path}{ending}").unlink(missing_ok=True)
                write_atomically(self.path, connection.serialize())

    def _is_empty(self, connection: sqlite3.Connection) -> bool:
        application, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != _APPLICATION:
            raise Damaged(self.path, "it holds another program's tables")
        check_version(version, FORMAT_VERSION, self.path)
        return not tables


def _reason(error: sqlite3.Error) -> str:
    return getattr(error, "sqlite_errorname", "_").split("_")[1]


def _create(connection: sqlite3.Connection) -> None:
    for table, columns in _TABLES.items():
        connection.execute(f"CREATE TABLE {table} ({' '.join(columns.split())})")
    for key in ("context_key", "exact_key"):
        connection.execute(f"CREATE INDEX by_{key} ON decisions ({key}, open)")
    connection.execute("CREATE INDEX by_result_key ON outcomes (result_key)")
    connection.execute(f"PRAGMA application_id = {_APPLICATION}")
    connection.execute("PRAGMA user_version = 1")
    connection.commit()
    _upgrade(connection)


def _upgrade(connection: sqlite3.Connection) -> bool:
    """Migrate an earlier version in one transaction. Returns whether it may have held secrets."""

    def version() -> int:
        return connection.execute("PRAGMA user_version").fetchone()[0]

    if (found := version()) >= FORMAT_VERSION:
        return False
    for name, clean in (("redacted", redacted), ("redacted_json", _redacted_column)):
        connection.create_function(name, 1, _for_text(clean))
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        for target, statements in enumerate((_TO_VERSION_2, _TO_VERSION_3, _TO_VERSION_4), 2):
            if version() < target:  # another process may have done it meanwhile
                for statement in statements:
                    connection.execute(statement)
    return found < 3


def _for_text(clean: Callable[[str], str]) -> Callable[[Any], Any]:
    return functools.cache(lambda value: clean(value) if isinstance(value, str) else value)


def _redacted_column(text: str) -> str:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return redacted(text)  # the damage is reported when the entry is read
    return text if (clean := redacted_json(value)) == value else json.dumps(clean)


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """Switch to WAL mode. SQLite ignores its busy timeout for this statement, so we retry."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if _reason(error) != "BUSY" or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            return
