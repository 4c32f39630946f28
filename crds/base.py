"""What every resource shares."""

from typing import Annotated, Final, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints
from pydantic.alias_generators import to_camel

GROUP: Final = "tatara.dev"
VERSION: Final = "v1alpha1"

NAME: Final = r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$"
LOGIN: Final = r"^@?[A-Za-z0-9_.-]+(\[bot\])?$"
WEB_URL: Final = r"^https?://([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]+)?(/\S*)?$"

Name = Annotated[str, StringConstraints(pattern=NAME, max_length=63)]
Login = Annotated[str, StringConstraints(pattern=LOGIN), AfterValidator(lambda text: text.removeprefix("@"))]
WebUrl = Annotated[str, StringConstraints(pattern=WEB_URL), AfterValidator(lambda url: url.rstrip("/"))]
Seconds = Annotated[float, Field(gt=0, le=366 * 86400)]


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        extra="forbid",
        frozen=True,
    )


class Metadata(Model):
    # Kubernetes adds fields of its own here.
    model_config = ConfigDict(extra="ignore")

    name: Name


class Resource(Model):
    api_version: Literal["tatara.dev/v1alpha1"] = "tatara.dev/v1alpha1"
    metadata: Metadata

    @property
    def name(self) -> str:
        return self.metadata.name
