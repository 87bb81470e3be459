"""Where each public image set comes from, and how its files get onto this machine."""

import dataclasses
import os
from pathlib import Path

import pooch
from tqdm.auto import tqdm

from data_pipelines.cache import cache_folder
from data_pipelines.errors import InputError

HOST = "https://raw.githubusercontent.com"
CHECKSUMS = Path(__file__).parent / "checksums"

_FFDNET = "cszn/FFDNet/e787f46df2f374ff3591186706229cb9a0591fea/testsets"
_ADDRESSES = {
    "set12": f"{_FFDNET}/Set12",
    "bsd68": f"{_FFDNET}/BSD68",
    "cbsd68": f"{_FFDNET}/CBSD68",
    "kodak24": f"{_FFDNET}/Kodak24",
    "mcmaster": f"{_FFDNET}/McMaster",
    "urban100": "jbhuang0604/SelfExSR/8f6dd8c1d20cb7e8792a7177b4f6fd677633f598"
    "/data/Urban100/image_SRF_4",
    "cc15": "csjunxu/MCWNNM-ICCV2017/e6db69b01ff21e89461cc49893c89afb1a9a941c"
    "/Real_ccnoise_denoised_part",
    "fmd": "IVRL/CCID/0d57c33696da87279d24777a2efd1204f5088bc9/CCID/library/microscopy",
    "bsds500": "BIDS/BSDS500/a04b7c6c3a9f0ace74bf205c72a43d32e1c72722/BSDS500/data/images",
}


@dataclasses.dataclass(frozen=True)
class Source:
    """One set's files. They are looked for in `data_dir`, `$CFM_DATA_DIR`, then the cache."""

    name: str
    data_dir: Path | None = None

    @property
    def checksums(self) -> dict[str, str]:
        """The SHA-256 of each file, by its path inside the set's folder."""
        lines = (CHECKSUMS / f"{self.name}.sha256").read_text().splitlines()
        return {file: checksum for checksum, file in map(str.split, lines)}

    def fetch(self) -> dict[str, Path]:
        """Finds and checks every file, and downloads those that no local folder has."""
        downloads = cache_folder() / "data" / self.name
        roots = [str(root) for root in (self.data_dir, os.environ.get("CFM_DATA_DIR")) if root]
        folders = [*(Path(root) / self.name for root in roots), downloads]
        checksums, paths = self.checksums, {}
        for file, checksum in checksums.items():
            if path := next((f / file for f in folders if (f / file).is_file()), None):
                if pooch.file_hash(path) != checksum:
                    raise InputError(f"{path}: not the published file; remove or replace it")
                paths[file] = path
        missing = [file for file in checksums if file not in paths]
        address = f"{HOST}/{_ADDRESSES[self.name]}"
        pooch.get_logger().setLevel("WARNING")
        for done, file in enumerate(tqdm(missing, self.name, leave=False, disable=None, delay=1)):
            paths[file] = path = downloads / file
            try:
                pooch.retrieve(f"{address}/{file}", checksums[file], path.name, path.parent)
            except (OSError, ValueError) as error:
                cause = "wrong checksum" if isinstance(error, ValueError) else type(error).__name__
                raise InputError(
                    f"{self.name}: download failed ({cause}); put the {len(missing) - done} files "
                    f"{file} to {missing[-1]} from {address}/ in {folders[0]}"
                ) from error
        return paths
