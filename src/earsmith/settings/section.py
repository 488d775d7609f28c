"""The base of every group of settings."""

from pydantic import BaseModel, ConfigDict, field_validator

# TOML's integers end here, and arithmetic on larger numbers overflows.
_LARGEST = 2**63 - 1


class Section(BaseModel):
    """Frozen, typed, and closed to unknown keys. A field's docstring is its docs entry."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    @field_validator("*")
    @classmethod
    def _is_not_huge(cls, value: object) -> object:
        if isinstance(value, int | float) and abs(value) > _LARGEST:
            raise ValueError("it is too large")
        return value
