"""The settings of named models, from `resilience.toml` or from `llm.configure`.

The file is read again when it changes.
"""

import functools
import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from resilience import limits
from resilience.authoring.dependencies import Dependency, dependency, usable_key
from resilience.authoring.values import describe_problems
from resilience.dependencies.keys_in_use import KeyPlace, note_key
from resilience.errors import MissingCredential, ModelNotConfigured

_HOSTED = {
    "openai": ("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "anthropic": ("https://api.anthropic.com", "ANTHROPIC_API_KEY"),
}
_LARGEST_FILE = 1024 * 1024
_EXAMPLE = '[models.{}]\nprovider = "anthropic"\nmodel = "claude-sonnet-4-5"'

_Price = Annotated[float, Field(ge=0, le=1e9)]
_Amount = Annotated[float, Field(gt=0, le=1e6)]


class Model(BaseModel):
    """The settings of one named model."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    name: Annotated[str, Field(min_length=1, max_length=limits.NAME_LENGTH)]
    model: Annotated[str, Field(min_length=1, max_length=limits.KEY_LENGTH)]
    # `anthropic` uses Anthropic's protocol. Any other provider uses OpenAI's.
    provider: Annotated[str, Field(pattern=r"^[\w.-]{1,50}$")] = "openai"
    base_url: Annotated[str, Field(pattern=r"^https?://[^\s@/]+(/\S*)?$")] | None = None
    api_key_env: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")] | None = None
    api_key_file: str | None = None

    timeout: _Amount = 300
    attempts: Annotated[int, Field(ge=1, le=10_000)] = 3
    max_tokens: Annotated[int, Field(gt=0)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    # How a typed output is asked for, beyond the schema in the prompt.
    json_mode: Literal["schema", "object", "prompt"] | None = None
    extra_body: dict[str, Any] = {}

    # The prices of a million tokens.
    input_cost: _Price | None = None
    cached_input_cost: _Price | None = None
    output_cost: _Price | None = None

    dependency: Annotated[str, Field(min_length=1, max_length=limits.KEY_LENGTH)] | None = None
    rate: _Amount | None = None
    concurrency: Annotated[int, Field(ge=1, le=1_000_000)] | None = None

    @field_validator("provider", "json_mode", mode="before")
    @classmethod
    def _any_case(cls, given: Any) -> Any:
        return given.strip().lower() if isinstance(given, str) else given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.base_url is None and self.provider not in _HOSTED:
            raise ValueError(f"the provider `{self.provider}` needs a `base_url`")
        if (self.input_cost is None) != (self.output_cost is None):
            raise ValueError("give both `input_cost` and `output_cost`, or neither")
        return self

    @property
    def url(self) -> str:
        return self.base_url or _HOSTED[self.provider][0]

    def get_dependency(self) -> Dependency:
        """Return the model's dependency, with the model's rate and concurrency limits set on it."""
        declared: Any = self.model_dump(include={"rate", "concurrency"}, exclude_none=True)
        return dependency(self.dependency or self.name, **declared)

    def api_key(self) -> str:
        """Return the model's API key. This is called for every request.

        A provider's default variable, such as `OPENAI_API_KEY`, is never sent to another server.
        """
        variable = self.api_key_env or (None if self.base_url else _HOSTED[self.provider][1])
        if (service := self.get_dependency()).key:
            return service.bearer(None)
        if self.api_key_file:
            key, source = _read_key(self.api_key_file), self.api_key_file
        elif variable:
            key, source = os.environ.get(variable, ""), f"${variable}"
        else:
            return "none"
        note_key(KeyPlace(service.name, model=self.name), key)
        return usable_key(key, f"The model `{self.name}`", source)

    def cost(self, fresh_tokens: int, cached_tokens: int, output_tokens: int) -> float | None:
        """Return the cost of a request, or None if the model has no prices."""
        if self.input_cost is None or self.output_cost is None:
            return None
        cached = self.input_cost if self.cached_input_cost is None else self.cached_input_cost
        spent = fresh_tokens * self.input_cost + cached_tokens * cached
        return (spent + output_tokens * self.output_cost) / 1e6


_configured: dict[str, Model] = {}


def configure(name: str, /, **settings: Any) -> None:
    """Define a named model in code. This overrides a model of that name in `resilience.toml`.

        llm.configure("large", provider="anthropic", model="claude-sonnet-4-5")

    The settings are the keys that the file takes, such as `base_url`, `api_key_env` and `timeout`.
    """
    _configured[name] = _checked(name, settings, "llm.configure")


@contextmanager
def all_served_by(base_url: str) -> Iterator[None]:
    """Send every model's requests to a test server while the block runs.

    If no model is configured, one named `default` is defined.
    """
    before, kept = (
        dict(_configured),
        {"attempts", "timeout", "dependency", "input_cost", "output_cost"},
    )
    settings = {name: one.model_dump(include=kept) for name, one in all_models().items()}
    try:
        for name, own in (settings or {"default": {}}).items():
            configure(name, **own, model=name, provider="simulated", base_url=base_url)
        yield
    finally:
        _configured.clear()
        _configured.update(before)


def models_path() -> Path:
    """Return the path of the file of model settings."""
    return Path(os.environ.get("RESILIENCE_MODELS", "").strip() or "resilience.toml").expanduser()


def all_models() -> dict[str, Model]:
    """Return the settings of every model, from the file and from code, by name."""
    path = models_path().absolute()
    try:
        status = path.stat()
    except FileNotFoundError:
        return dict(_configured)
    return {**_read_file(path, status.st_mtime_ns, status.st_size), **_configured}


def find_model(name: str | None) -> Model:
    """Return the settings of the named model, or raise `ModelNotConfigured`.

    Without a name, return the model named `default`, or else the only model.
    """
    if name in _configured:
        return _configured[name]
    models = all_models()
    if found := models.get(name or "default"):
        return found
    if name is None and len(models) == 1:
        return next(iter(models.values()))
    problem = f"No model is named `{name or 'default'}`" if models else "No model is configured"
    known = f" There are: {', '.join(sorted(models))}." if models else ""
    raise ModelNotConfigured(
        f"{problem}.{known} Add it to {models_path().absolute()}, for example:\n"
        + _EXAMPLE.format(name or "default")
    )


@functools.lru_cache(maxsize=1)
def _read_file(path: Path, changed_at: int, size: int) -> dict[str, Model]:
    if size > _LARGEST_FILE:
        raise ModelNotConfigured(f"{path} is over the limit of 1 MiB.")
    try:
        content = _lower_keys(tomllib.loads(path.read_text("utf-8-sig")))
    except UnicodeError:
        raise ModelNotConfigured(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise ModelNotConfigured(f"{path} cannot be read: {error}.") from None
    tables = content.pop("models", {})
    if content or not isinstance(tables, dict):
        raise ModelNotConfigured(f"{path} takes only tables like [models.NAME].")
    return {name: _checked(name, table, str(path), path.parent) for name, table in tables.items()}


def _checked(name: str, given: Any, source: str, folder: Path = Path()) -> Model:
    if not isinstance(given, dict):
        raise ModelNotConfigured(f"In {source}, `{name}` must be a table: [models.{name}].")
    settings = {**_lower_keys(given), "name": name}
    if "api_key" in settings:
        raise ModelNotConfigured(
            f"In {source}, `{name}` has a plain `api_key`. Use `api_key_env` or `api_key_file`."
        )
    if isinstance(file := settings.get("api_key_file"), str | Path):
        settings["api_key_file"] = str((folder / Path(file).expanduser()).absolute())
    try:
        return Model.model_validate(settings)
    except ValidationError as error:
        problems = describe_problems(error, Model.model_fields)
        raise ModelNotConfigured(f"In {source}, the model `{name}`: {problems}.") from None


def _lower_keys(table: dict[str, Any]) -> dict[str, Any]:
    return {key.lower(): value for key, value in table.items()}


def _read_key(path: str) -> str:
    try:
        return Path(path).read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        why = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise MissingCredential(f"The key in {path} cannot be read: {why}.") from None
