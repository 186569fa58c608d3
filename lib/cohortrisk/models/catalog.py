"""Fetching scoring files from the PGS Catalog into a cache."""

import hashlib
import os
import re
from pathlib import Path

from cohortrisk import files
from cohortrisk.errors import InputError

CATALOG_URL = "https://ftp.ebi.ac.uk/pub/databases/spot/pgs/scores"
LARGEST_DOWNLOAD = 4 << 30
_TIMEOUT_SECONDS = 60


def is_catalog_id(name: str) -> bool:
    return re.fullmatch(r"PGS\d{6}", name) is not None


def _cache() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cohortrisk"
    return files.locate(os.environ.get("COHORTRISK_CACHE") or default) / "pgs"


def fetch_scoring_file(pgs_id: str, build: str) -> Path:
    """The file harmonised for a build. It enters the cache only if it has the Catalog's checksum."""
    name = f"{pgs_id}_hmPOS_{build}.txt.gz"
    path, checksum_path = _cache() / name, _cache() / f"{name}.md5"
    if path.is_file() and checksum_path.is_file():
        with path.open("rb") as handle:
            digest = hashlib.file_digest(handle, lambda: hashlib.md5(usedforsecurity=False))
        if digest.hexdigest() == checksum_path.read_text().strip():
            return path
    import http.client
    import urllib.error
    import urllib.request

    url = f"{os.environ.get('COHORTRISK_CATALOG_URL', CATALOG_URL)}/{pgs_id}/ScoringFiles/Harmonized/{name}"
    try:
        with urllib.request.urlopen(f"{url}.md5", timeout=_TIMEOUT_SECONDS) as response:
            expected = response.read(32).decode("latin-1").lower()
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response, files.atomic(path) as target:
            digest = hashlib.md5(usedforsecurity=False)
            while (content := response.read(1 << 20)) and target.tell() < LARGEST_DOWNLOAD:
                digest.update(content)
                target.write(content)
            if digest.hexdigest() != expected:
                raise InputError(f"{url}: the download does not have the Catalog's checksum. Try again.")
    except urllib.error.HTTPError as error:
        error.close()
        raise InputError(f"{pgs_id}: the PGS Catalog answers {error.code} for {url}. Check the id.") from None
    except (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError) as error:
        raise InputError(f"{pgs_id}: cannot download {url} ({error}). Fetch it elsewhere, and give its path.") from None
    files.write_text(checksum_path, expected + "\n")
    return path
