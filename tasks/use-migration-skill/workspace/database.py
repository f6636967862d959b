import sqlite3
from pathlib import Path


def connect():
    """A new database in memory, with every migration applied."""
    connection = sqlite3.connect(":memory:")
    for migration in sorted(Path(__file__).with_name("migrations").glob("*.sql")):
        connection.executescript(migration.read_text())
    return connection


def columns(connection, table):
    return dict(connection.execute("SELECT name, type FROM pragma_table_info(?)", (table,)))
