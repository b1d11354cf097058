"""Amazon MSK with IAM. Both clients log in with the token of AWS's signer, as OAUTHBEARER."""

import os
import re
import time
from collections.abc import Mapping
from functools import cache

from stream_svm.errors import BadUsage, Fatal
from stream_svm.extras import require

MECHANISM = "AWS_MSK_IAM"
JAVA_PACKAGE = "software.amazon.msk.auth.iam"
OPTIONS = {"awsProfileName", "awsRoleArn", "awsRoleSessionName"}
"""Those of `sasl.jaas.config` that choose the identity. They are kept among the settings."""

_REUSE_SECONDS = 60
_BROKER = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.(?:amazonaws\.com|api\.aws)")


class Signer:
    """A daemon makes many clients, and they share a token rather than each ask AWS for one."""

    def __init__(self, region: str, profile: str, role: str, session: str) -> None:
        self._region, self._profile, self._role, self._session = region, profile, role, session
        self._token, self._stale_at = ("", 0.0), 0.0

    def token(self) -> tuple[str, float]:
        """With the time at which it expires, in seconds since 1970."""
        if time.monotonic() >= self._stale_at:
            text, expiry_ms = self._sign()
            self._token, self._stale_at = (
                (text, expiry_ms / 1000),
                time.monotonic() + _REUSE_SECONDS,
            )
        return self._token

    def _sign(self) -> tuple[str, int]:
        require("aws_msk_iam_sasl_signer", "msk", "Amazon MSK with IAM")
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider as aws

        signed: tuple[str, int]
        try:
            if self._role:
                signed = aws.generate_auth_token_from_role_arn(
                    self._region, self._role, self._session
                )
            elif self._profile:
                signed = aws.generate_auth_token_from_profile(self._region, self._profile)
            else:
                signed = aws.generate_auth_token(self._region)
        except Exception as error:
            # Given no credentials, the signer trips over None.
            cause = "none were found" if isinstance(error, AttributeError) else error
            raise Fatal(f"cannot get AWS credentials for Amazon MSK: {cause}") from None
        return signed


_shared = cache(Signer)


def split(settings: Mapping[str, str]) -> tuple[dict[str, str], Signer | None]:
    """The settings that a client is to get, and the source of its tokens if they ask for IAM."""
    if settings.get("sasl.mechanism") != MECHANISM:
        return dict(settings), None
    signer = _shared(
        _region(settings["bootstrap.servers"]),
        settings.get("awsProfileName", ""),
        settings.get("awsRoleArn", ""),
        settings.get("awsRoleSessionName", "stream-svm"),
    )
    rest = {key: value for key, value in settings.items() if key not in OPTIONS}
    return rest | {"sasl.mechanism": "OAUTHBEARER"}, signer


def _region(servers: str) -> str:
    if found := _BROKER.search(servers):
        return found[1]
    if region := os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"):
        return region
    raise BadUsage("the brokers' names do not tell Amazon MSK's region: set AWS_REGION")
