"""Where data and runs may lie: in a local folder, or in a bucket of Google Cloud Storage."""

import os

import fsspec
from etils import epath

from ifr_jax.errors import Outage, UserError


def in_bucket(path: str | os.PathLike) -> bool:
    return str(path).startswith("gs://")


def locate(path: str | os.PathLike) -> epath.Path:
    """The folder, which need not exist. Its bucket must, and must answer."""
    if not in_bucket(path):
        if "://" in str(path):
            raise UserError(f"{path} is not supported: give a local folder or gs://BUCKET/FOLDER")
        return epath.Path(path)
    # gcsfs would keep each listing for ever, and never see what another host or tensorstore has written since.
    fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False
    folder, bucket = epath.Path(path), "gs://" + str(path).split("/")[2]
    try:
        found = folder.exists() or epath.Path(bucket).exists()
    except ImportError:
        raise UserError(f"{path} needs gcsfs: install the gcs extra") from None
    except Exception as error:  # gcsfs and the libraries under it raise many kinds
        code = getattr(error, "code", None)
        passing = isinstance(error, ConnectionError | TimeoutError) or (
            isinstance(code, int) and (code >= 500 or code == 429)
        )
        raise (Outage if passing else UserError)(
            f"{path} cannot be reached ({' '.join(str(error).split())[:300]}): "
            "check the network and your access, or run `gcloud auth application-default login`"
        ) from error
    if not found:
        raise UserError(f"the bucket {bucket} does not exist: mend its name, or create it")
    return folder
