"""The official Kaggle client, given timeouts and kept from printing, with its failures put in plain words."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import requests
import urllib3

from ventilator.errors import UserError

COMPETITION = "ventilator-pressure-prediction"
RULES = f"https://www.kaggle.com/c/{COMPETITION}/rules"
CREDENTIALS = (
    "Create a token at https://www.kaggle.com/settings, and put it in KAGGLE_API_TOKEN or ~/.kaggle/access_token."
)
ADVICE = {
    400: f"Check that you have joined at {RULES}, and that today's quota is not spent.",
    401: f"The credentials are wrong or stale; an old token overrides a good key. {CREDENTIALS}",
    403: f"Accept the rules at {RULES}, then repeat the command.",
    429: "Wait a few minutes, then repeat the command.",
}


class Refusal(UserError):
    """Kaggle certainly did not do it. After any other failure it may have."""


@dataclass(frozen=True)
class Status:
    state: str  # pending, complete or error
    public_score: str
    private_score: str
    error: str


class Client:
    def __init__(self, api: Any, printed: io.StringIO) -> None:
        self._api, self._printed = api, printed

    def download_archive(self, folder: Path) -> None:
        # Its own five retries would turn one --timeout of silence into seven minutes.
        with patch.object(self._api, "download_file", partial(self._api.download_file, max_retries=1)):
            self._api.competition_download_files(COMPETITION, str(folder), force=True, quiet=True)

    def has_spent_quota(self) -> bool:
        """Kaggle answers zeros for a user who has never submitted, so none allowed alone means nothing."""
        limits = self._api.competition_get_submission_limits(COMPETITION)
        return bool(limits.num_today and limits.num_allowed_now < 1)

    def find_submission(self, tag: str) -> int | None:
        """Among the latest, the one with `tag` in its description."""
        latest = self._api.competition_submissions(COMPETITION) or []
        return next((int(entry.ref) for entry in latest if tag in entry.description), None)

    def submit(self, file: Path, message: str) -> int:
        reply = self._api.competition_submit(str(file), message, COMPETITION, quiet=True)
        if not reply.ref:  # a failed upload does not raise
            reason = _hide_secrets(f"{reply.message} {self._printed.getvalue()}".strip(), self._api)
            raise Refusal(f"The upload failed, and nothing was submitted: {reason}. Repeat the command.")
        return int(reply.ref)

    def read_status(self, ref: int) -> Status:
        from kagglesdk.competitions.types.competition_api_service import ApiGetSubmissionRequest

        request = ApiGetSubmissionRequest()
        request.ref = ref
        # Not `api.get_submission`, whose own retries would outlast any timeout.
        with self._api.build_kaggle_client() as kaggle:
            reply = kaggle.competitions.competition_api_client.get_submission(request)
        return Status(reply.status.name.lower(), reply.public_score, reply.private_score, reply.error_description)


@contextmanager
def connect(timeout: float) -> Iterator[Client]:
    """Whatever is printed to stdout inside the block is swallowed."""
    if not timeout > 0:
        raise UserError("--timeout must be more than 0.")
    send = requests.adapters.HTTPAdapter.send

    def send_once(adapter: Any, request: Any, **options: Any) -> Any:
        adapter.max_retries = urllib3.Retry(0, read=False)  # the client would resend an upload whose stream is spent
        return send(adapter, request, **options | {"timeout": timeout})

    # VERBOSE makes the client print the Authorization header.
    quiet = {name: value for name, value in os.environ.items() if name not in ("VERBOSE", "VERBOSE_OUTPUT")}
    with (
        patch.dict(os.environ, quiet, clear=True),
        patch.object(requests.adapters.HTTPAdapter, "send", send_once),
        redirect_stdout(io.StringIO()) as printed,
    ):
        from kaggle.api.kaggle_api_extended import KaggleApi  # importing it already looks for credentials

        api = KaggleApi()
        try:
            try:
                api.authenticate()
            except OSError as error:
                if not error.filename:
                    raise
                # The client tries a token as a file name, so that name must not be shown.
                raise Refusal(
                    f"The Kaggle client could not read the credentials ({error.strerror}). "
                    "Put a long token in ~/.kaggle/access_token, and unset KAGGLE_API_TOKEN."
                ) from None
            except (SystemExit, ValueError):
                raise Refusal(f"No usable Kaggle credentials were found. {CREDENTIALS}") from None
            printed.truncate(printed.seek(0))
            yield Client(api, printed)
        except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:  # or a garbled reply
            raise _explain(error, api, timeout) from None


def _explain(error: Any, api: Any, timeout: float) -> UserError:
    if (response := getattr(error, "response", None)) is None:
        problem = f"was silent for {timeout:g} s" if "timed out" in str(error) else "could not be reached, or broke off"
        return UserError(f"Kaggle {problem} ({type(error).__name__}). Check the connection, then repeat the command.")
    try:
        body = response.json()
        body = body.get("error", body)
        reason, code = str(body["message"]), int(body.get("code", response.status_code))
    except (ValueError, KeyError, AttributeError, TypeError):
        reason, code = str(response.reason), response.status_code
    advice = ADVICE.get(code, "Repeat the command later.")
    return (Refusal if code < 500 else UserError)(f'Kaggle answered {code}: "{_hide_secrets(reason, api)}". {advice}')


def _hide_secrets(text: str, api: Any) -> str:
    """Signed addresses carry their own credentials after the question mark."""
    secrets = [api.config_values.get(name) for name in (api.CONFIG_NAME_KEY, api.CONFIG_NAME_TOKEN)]
    for secret in filter(None, [*secrets, os.environ.get("KAGGLE_API_TOKEN")]):
        text = text.replace(secret, "[hidden]")
    return re.sub(r"\?\S+", "", text)[:500]
