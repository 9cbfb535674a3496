"""Sending one message through Apprise, with users' text kept as text."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Sequence

from burn_telemetry._model.errors import DeliveryError
from burn_telemetry._model.notices import Once, printable

_TYPES = {"info": "info", "error": "failure"}
_LONGEST_TITLE, _LONGEST_BODY = 200, 1800
# Chat services turn these into pings, as in @everyone and <!channel>.
_MENTION = re.compile(r"(?<!\w)@(?=[\w&])|<(?=[!#])")
_WITHOUT_MENTIONS = ("JSON", "XML", "Form", "E-Mail")


class Services:
    """Raises `DeliveryError` for a URL that Apprise cannot use. No message shows a URL."""

    def __init__(self, urls: Sequence[str]) -> None:
        import apprise

        logging.getLogger("apprise").disabled = True  # its warnings quote the URLs
        self._once = Once()
        self._services = apprise.Apprise(asset=apprise.AppriseAsset(interpret_emojis=False))
        for number, url in enumerate(urls, 1):
            if not self._services.add(url):
                raise DeliveryError(
                    f"Apprise cannot use URL {number} of `urls`: see its documentation for the "
                    "form that the service needs",
                    retry_after=math.inf,
                )

    def send(self, title: str, body: str, level: str) -> None:
        """Raises `DeliveryError` if no service took it. One that is down holds up no other."""
        import apprise

        title = printable(title)[:_LONGEST_TITLE]
        body = "\n".join(map(printable, body[:_LONGEST_BODY].split("\n")))
        failed = []
        for service in self._services:
            quiet = str if service.service_name in _WITHOUT_MENTIONS else _without_mentions
            if not apprise.Apprise(service).notify(
                quiet(body),
                quiet(title),
                notify_type=_TYPES.get(level, "warning"),
                body_format="text",
                interpret_escapes=False,
            ):
                failed.append(str(service.service_name))
        problem = f"an alert did not reach {', '.join(failed)}"
        if len(failed) == len(self._services):
            raise DeliveryError(problem)
        if failed:
            self._once.warn(problem, f"{problem}; it is stored with the run.")


def _without_mentions(text: str) -> str:
    return _MENTION.sub(lambda match: f"{match[0]}\u200b", text)
