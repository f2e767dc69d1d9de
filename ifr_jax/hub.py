"""Files from the Hugging Face hub."""

import os
from pathlib import Path

from ifr_jax.errors import UserError


def download(repository: str, file: str) -> Path:
    """The local copy of a file in the repository `OWNER/NAME`. The hub's library fetches it once, into its cache."""
    by_hand = f"fetch {file} from https://huggingface.co/{repository} yourself, and give its path"
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read on import
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(repository, file))
    except errors.LocalEntryNotFoundError as error:
        raise UserError(f"the Hugging Face hub cannot be reached: check the network, or {by_hand}") from error
    except errors.EntryNotFoundError as error:
        raise UserError(f"{repository} on the Hugging Face hub has no file {file}: check its name") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        remedy = "check its name, and set HF_TOKEN if it is private or gated"
        raise UserError(f"the Hugging Face hub does not give out {repository}: {remedy}") from error
    except Exception as error:  # its HTTP and storage clients, which vary by version, have errors of their own
        raise UserError(f"{file} could not be downloaded ({error}): try again, or {by_hand}") from error
