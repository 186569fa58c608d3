"""A cluster's folder holds its keys, its profile and, while it runs, its address."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.engine.cluster.profile import Profile

if TYPE_CHECKING:
    from distributed import Security


class ClusterFolder:
    def __init__(self, path: Path) -> None:
        if not files.is_local(path):
            raise InputError(f"{path}: a cluster's folder holds its key, so it must be on a disk.")
        self.path = path
        self.certificate, self.key = path / "certificate.pem", path / "key.pem"
        self.profile, self.record = path / "profile.json", path / "cluster.json"
        self.lock, self.log = path / "lock", path / "cluster.log"

    def create(self) -> None:
        """Make the folder and new keys, readable by their owner alone."""
        from distributed import Security

        if files.names_in(self.path) and not self.profile.exists():
            raise InputError(f"{self.path}: holds other files. Give the cluster a folder of its own.")
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.chmod(0o700)
        made = Security.temporary()
        for path, content in ((self.certificate, made.tls_ca_file), (self.key, made.tls_client_key)):
            path.unlink(missing_ok=True)
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as handle:
                handle.write(content)

    def security(self) -> "Security":
        """Every party presents the one certificate and accepts no other."""
        from distributed import Security

        for path in (self.certificate, self.key):
            files.require_file(path, "the cluster's key or certificate")
        roles = ("client", "scheduler", "worker")
        return Security(
            require_encryption=True,
            tls_ca_file=str(self.certificate),
            **{f"tls_{role}_cert": str(self.certificate) for role in roles},
            **{f"tls_{role}_key": str(self.key) for role in roles},
        )

    def read_profile(self) -> Profile:
        return TypeAdapter[Profile](Profile).validate_python(files.read_json(self.profile))

    def read_record(self) -> dict[str, Any]:
        """Read the record, which is empty unless the cluster has been started and not stopped."""
        return files.read_json(self.record) if self.record.is_file() else {}
