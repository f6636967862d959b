"""Amazon Bedrock."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from attrs import evolve

from coder_eval.errors import BadInput
from coder_eval.providers.clouds.signing import CloudSigner, checked_name
from coder_eval.providers.routes import Route, address_in, first_set, is_on, value_in

KEY_VARIABLE = "AWS_BEARER_TOKEN_BEDROCK"
_DEFAULT_REGION = "us-east-1"

# Each inference profile, and how the names of its regions start. The first that a model has is used.
# The `global` profile is never chosen, since it would send data out of the region's geography.
_PROFILE_REGIONS: Mapping[str, tuple[str, ...]] = {
    "us-gov": ("us-gov-",),
    "us": ("us-east-", "us-west-"),
    "eu": ("eu-",),
    "ca": ("ca-",),
    "jp": ("ap-northeast-1", "ap-northeast-3"),
    "au": ("ap-southeast-2", "ap-southeast-4"),
    "apac": ("ap-",),
}
# No rule gives a model's id or its inference profiles, so these are the published ones.
_PUBLISHED = {
    "claude-3-5-haiku-20241022-v1:0": "us",
    "claude-3-7-sonnet-20250219-v1:0": "us eu apac",
    "claude-fable-5": "us",
    "claude-fable-5-1": "us",
    "claude-fable-5-2": "us",
    "claude-haiku-4-5-20251001-v1:0": "us eu jp au",
    "claude-haiku-5-5": "us eu jp au ca",
    "claude-opus-4-1-20250805-v1:0": "us",
    "claude-opus-4-5-20251101-v1:0": "us eu",
    "claude-opus-4-6-v1": "us eu au",
    "claude-opus-4-7": "us eu jp au",
    "claude-opus-4-8": "us eu jp au",
    "claude-opus-5": "us eu au",
    "claude-opus-5-5": "us eu jp au",
    "claude-sonnet-4-20250514-v1:0": "us eu apac",
    "claude-sonnet-4-5-20250929-v1:0": "us eu jp au us-gov",
    "claude-sonnet-4-6": "us eu jp au",
    "claude-sonnet-5": "us eu au",
    "claude-sonnet-5-5": "us eu jp au ca",
    "claude-sonnet-5-6": "us",
}
_VERSION = r"-v\d+(?::\d+)?$"
_CLAUDE_ID = re.compile(r"(?:[\w-]+\.)?anthropic\.(?P<model>.+)")


class AwsSigner(CloudSigner):
    cloud = "Bedrock"
    extra = "bedrock"
    way_out = f"log in with the AWS CLI, or set AWS_PROFILE, a pair of AWS keys, or {KEY_VARIABLE}"
    variables = (
        "AWS_PROFILE",
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "AWS_CONFIG_FILE",
        "AWS_SHARED_CREDENTIALS_FILE",
        "AWS_EC2_METADATA_DISABLED",
        "AWS_REGION",
        "AWS_DEFAULT_REGION",
    )

    @cached_property
    def region(self) -> str:
        region = value_in(self._settings, "AWS_REGION", "AWS_DEFAULT_REGION")
        if not region:
            # Without botocore or the profile, a bearer token still works. Otherwise, signing reports the problem.
            with suppress(Exception):
                region = self._session.get_scoped_config().get("region", "")
        return checked_name(region or _DEFAULT_REGION, "an AWS region")

    @cached_property
    def _session(self) -> Any:
        from botocore.session import Session

        # A profile that is named here overrides the keys in the environment, as it does in the CLIs.
        session = Session(profile=self._settings.get("AWS_PROFILE"))
        for setting, name in (("config_file", "AWS_CONFIG_FILE"), ("credentials_file", "AWS_SHARED_CREDENTIALS_FILE")):
            if name in self._settings:
                session.set_config_variable(setting, self._settings[name])
        return session

    @cached_property
    def _credentials(self) -> Any:
        from botocore.credentials import EnvProvider

        chain = self._session.get_component("credential_provider")
        credentials = None
        if "AWS_PROFILE" not in self._settings:
            credentials = EnvProvider(self._settings).load()
        if is_on(self._settings, "AWS_EC2_METADATA_DISABLED"):
            chain.remove("iam-role")
        credentials = credentials or chain.load_credentials()
        if not credentials:
            raise LookupError("the AWS credential chain found none")
        return credentials

    def _sign(self, url: str, body: bytes) -> dict[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        credentials = self._credentials.get_frozen_credentials()
        self._used.update(filter(None, (credentials.secret_key, credentials.token)))
        request = AWSRequest("POST", url, data=body)
        SigV4Auth(credentials, "bedrock", self.region).add_auth(request)
        return dict(request.headers)

    def _source(self) -> str:
        if "AWS_PROFILE" in self._settings:
            return f"the AWS profile `{self._settings['AWS_PROFILE']}`"
        return f"the AWS credential chain ({self._credentials.method})"


def address(env: Mapping[str, str]) -> str:
    custom = address_in(env, "ANTHROPIC_BEDROCK_BASE_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
    return custom or f"https://bedrock-runtime.{AwsSigner.shared(env).region}.amazonaws.com"


def route(env: Mapping[str, str]) -> Route:
    signer = AwsSigner.shared(env)
    unsigned = Route(protocol="bedrock", base_url=address(env), bearer=True, region=signer.region)
    key_variable = first_set(env, KEY_VARIABLE)
    if is_on(env, "CLAUDE_CODE_SKIP_BEDROCK_AUTH"):
        # A proxy holds the AWS credentials, and may want a token of its own.
        key_variable = first_set(env, KEY_VARIABLE, "ANTHROPIC_AUTH_TOKEN")
    elif not key_variable:
        return evolve(unsigned, signer=signer)
    if not key_variable:
        return unsigned
    return evolve(unsigned, key=value_in(env, key_variable), key_variable=key_variable)


def model_id(model: str, env: Mapping[str, str]) -> str:
    """Raises `BadInput` rather than make up an id that may not exist."""
    published = _published_id(model.removeprefix("anthropic."))
    if not published:
        is_bedrock_id = "." in model.partition("-")[0] or model.startswith(("arn:", "us-gov."))
        if is_bedrock_id:
            return model
        way_out = "write the whole id or ARN, as `aws bedrock list-inference-profiles` shows it"
        raise BadInput(f"Bedrock's id for `{model}` is not known; {way_out}")

    region = AwsSigner.shared(env).region
    for profile, regions in _PROFILE_REGIONS.items():
        if region.startswith(regions) and profile in _PUBLISHED[published].split():
            return f"{profile}.anthropic.{published}"
    way_out = f"write the whole id, such as `global.anthropic.{published}`, which may leave the region"
    raise BadInput(f"`{model}` has no known inference profile for {region}; {way_out}")


def anthropic_name(model: str) -> str:
    """Anthropic's own name for a model that is written as Bedrock's id. Any other name stays as it is."""
    claude = _CLAUDE_ID.fullmatch(model)
    if not claude:
        return model
    return re.sub(_VERSION, "", claude["model"])


def _published_id(name: str) -> str | None:
    for published in _PUBLISHED:
        dated = re.sub(_VERSION, "", published)
        undated = re.sub(r"-\d{8}$", "", dated)
        if name in (published, dated, undated):
            return published
    return None
