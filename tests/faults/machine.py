"""The disk of a simulated machine, which outlasts the processes that run on it."""

from tests.faults import caches


class Machine:
    def __init__(self, folder):
        self.folder, self.stores = folder / "state", []
        self._backup = folder / "backup"
        self.folder.mkdir(parents=True)

    def halt(self):
        """What the kernel does for a dead process: it closes the files and frees the locks."""
        while self.stores:
            store = self.stores.pop()
            if store._disk:
                store._disk.damaged = False  # A dead process deletes nothing.
            store.close()

    def tamper(self, random):
        """Does something to the folder while nothing runs, and returns the fault's name."""
        if not caches.tables(self.folder):
            return None
        fault = random.choice(
            [None, "deleted", "cut short", "damaged", "damaged", "older", "older"]
        )
        if fault == "older" and self._backup.exists():
            caches.copy(self._backup, self.folder)
            return fault
        if not self._backup.exists() or random.random() < 0.3:
            caches.copy(self.folder, self._backup)
        harm = {"deleted": caches.delete, "cut short": caches.cut_short, "damaged": caches.damage}
        if fault not in harm:
            return None
        harm[fault](self.folder, random)
        self.folder.mkdir(exist_ok=True)
        return fault

    def set_full(self, full):
        if full:
            (self.folder / caches.DISK_FULL).touch()
        else:
            (self.folder / caches.DISK_FULL).unlink(missing_ok=True)
