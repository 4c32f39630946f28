"""What every resource shares."""

from typing import Annotated, Final, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints
from pydantic.alias_generators import to_camel

GROUP: Final = "tatara.dev"
VERSION: Final = "v1alpha1"

Name = Annotated[str, StringConstraints(pattern=r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$", max_length=63)]
Login = Annotated[str, StringConstraints(pattern=r"^@?[^\s@,]+$"), AfterValidator(lambda text: text.removeprefix("@"))]
WebUrl = Annotated[str, StringConstraints(pattern=r"^https?://[^/@\s]+"), AfterValidator(lambda url: url.rstrip("/"))]
Seconds = Annotated[float, Field(gt=0, le=366 * 86400)]


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
        use_attribute_docstrings=True,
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
