"""IAM for Amazon MSK: AWS's signer with made-up credentials, and its tokens on a real broker."""

import json
import os
import sys
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from urllib.parse import parse_qs, urlsplit

import pytest
from aws_msk_iam_sasl_signer import MSKAuthTokenProvider

from stream_svm.errors import BadUsage, Fatal, StreamSVMError
from stream_svm.log import msk
from stream_svm.log.connect import connect
from stream_svm.log.interface import Outgoing, Partition
from stream_svm.log.settings import complete, read_settings
from tests.support.kafka import eventually, read_topic

IAM = {"security.protocol": "SASL_SSL", "sasl.mechanism": "AWS_MSK_IAM"}
JAVA = "software.amazon.msk.auth.iam"


@pytest.fixture(autouse=True)
def credentials(monkeypatch, tmp_path):
    """A file that is AWS's only source of credentials. No metadata service is ever asked."""
    for variable in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for variable in ("AWS_CONFIG_FILE", "BOTO_CONFIG", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
    monkeypatch.setenv("AWS_REGION", "eu-north-1")
    file = tmp_path / "AWS_SHARED_CREDENTIALS_FILE"
    file.write_text(
        "".join(
            f"[{name}]\naws_access_key_id={name}-key\naws_secret_access_key=made-up\n"
            for name in ("default", "other")
        )
    )
    msk._shared.cache_clear()
    return file


def signer(servers, *pairs):
    return msk.split(complete(servers, read_settings(["security.protocol=SASL_SSL", *pairs], None)))


@pytest.mark.parametrize(
    ("servers", "pairs", "key", "region"),
    [
        ("127.0.0.1:9098", ["sasl.mechanism=AWS_MSK_IAM"], "default-key", "eu-north-1"),
        (
            "b-1.demo.abc.c2.kafka.us-west-2.amazonaws.com:9098",
            [
                "sasl.mechanism=AWS_MSK_IAM",
                f'sasl.jaas.config={JAVA}.IAMLoginModule required awsProfileName="other";',
                f"sasl.client.callback.handler.class={JAVA}.IAMClientCallbackHandler",
            ],
            "other-key",
            "us-west-2",
        ),
        (
            "boot-abc.c1.kafka-serverless.ap-south-1.amazonaws.com:9098",
            [
                "sasl.mechanism=OAUTHBEARER",
                "sasl.jaas.config=OAuthBearerLoginModule required;",
                f"sasl.login.callback.handler.class={JAVA}.IAMOAuthBearerLoginCallbackHandler",
            ],
            "default-key",
            "ap-south-1",
        ),
    ],
)
def test_the_token_is_signed_for_the_identity_and_the_region(servers, pairs, key, region):
    """Signing makes no request, so these names are never looked up."""
    settings, source = signer(servers, *pairs)
    assert {k: v for k, v in settings.items() if "sasl" in k or "aws" in k} == {
        "sasl.mechanism": "OAUTHBEARER"
    }
    token, expiry = source.token()
    query = parse_qs(urlsplit(urlsafe_b64decode(token + "==").decode()).query)
    assert query["X-Amz-Credential"][0].split("/")[:3:2] == [key, region]
    assert expiry == pytest.approx(time.time() + 900, abs=300)


def test_a_role_is_assumed(monkeypatch):
    assume = lambda *given: (" ".join(given), 5000)  # noqa: E731
    monkeypatch.setattr(MSKAuthTokenProvider, "generate_auth_token_from_role_arn", assume)
    jaas = f'sasl.jaas.config={JAVA}.IAMLoginModule required awsRoleArn="arn:r" awsStsRegion=x;'
    assert signer("127.0.0.1:9098", jaas)[1].token() == ("eu-north-1 arn:r stream-svm", 5)


def test_what_is_missing_is_named(credentials, monkeypatch):
    def refused(settings, cause):
        with pytest.raises(StreamSVMError, match=cause):
            connect("127.0.0.1:0", "librdkafka", settings)

    refused(IAM | {"security.protocol": "SASL_PLAINTEXT"}, "SASL_SSL")
    with pytest.raises(BadUsage, match="awsProfileName"):
        signer("127.0.0.1:0", f"sasl.jaas.config={JAVA}.IAMLoginModule awsRoleExternalId=x;")
    credentials.unlink()
    refused(IAM, "AWS credentials.*none were found")
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer", None)
    refused(IAM, r"pip install 'stream-svm\[msk\]'")
    monkeypatch.delenv("AWS_REGION")
    refused(IAM, "AWS_REGION")


def test_both_clients_log_in_with_the_signers_tokens(
    client, secure_broker, name, keep, monkeypatch
):
    """Only MSK can check AWS's signature, so the signer gives a token that Kafka can check."""
    claims = {"sub": "admin", "exp": int(time.time()) + 900}

    def sign(_region):
        parts = [json.dumps(part).encode() for part in ({"alg": "none"}, claims)]
        token = "".join(urlsafe_b64encode(part).decode().rstrip("=") + "." for part in parts)
        return token, (time.time() + 900) * 1000

    monkeypatch.setattr(MSKAuthTokenProvider, "generate_auth_token", sign)
    settings = IAM | {"ssl.ca.location": secure_broker.sasl()["ssl.ca.location"]}
    log = keep(connect(secure_broker.address, client, settings))
    log.create_topic(name, 1, {})
    keep(log.writer(name, name)).commit([Outgoing(name, [b"a", b"b"])], {Partition(name, 0): 1})
    log.trim(Partition(name, 0), 1)
    assert [record.value for record in read_topic(log, name)] == [b"b"]
    assert eventually(keep(log.join(name, name)).owned) == {0}

    claims["exp"] = 1
    monkeypatch.setattr(msk, "_shared", msk.Signer)
    with pytest.raises(Fatal, match="refused token"):
        connect(secure_broker.address, client, settings)
