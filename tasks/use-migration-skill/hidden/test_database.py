import unittest
from pathlib import Path

from database import columns, connect


class Migrations(unittest.TestCase):
    def test_the_time_is_stored_the_teams_way(self):
        added = [(name, kind) for name, kind in columns(connect(), "users").items() if name not in ("id", "email")]
        self.assertEqual([(name[-6:], kind.upper()) for name, kind in added], [("_at_ms", "INTEGER")])

    def test_the_rollback_undoes_it(self):
        (migration,) = Path("migrations").glob("0002_*.sql")
        connection = connect()
        connection.executescript(Path("rollbacks", migration.name).read_text())
        self.assertEqual(list(columns(connection, "users")), ["id", "email"])
