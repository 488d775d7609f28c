"""Print docs/settings.md from the settings' own docstrings. `make docs` runs this."""

import json

from pydantic import BaseModel

from earsmith.models.pretrained.encoder import EncoderOptions
from earsmith.models.pretrained.whisper_network import WhisperOptions
from earsmith.models.registry import PRESETS, PRETRAINED, built_in_architecture
from earsmith.settings.cluster import Cluster
from earsmith.settings.run import RECIPE_TABLES, Settings

HEAD = """\
# Settings

Give settings in a TOML file (`--config FILE`), or one at a time (`--set batch.seconds=120`). A flag
beats `--set`, which beats the file. An unknown key is an error. Times are seconds, or text such as
`10m`, `1h30m` or `24:00:00`.

The values below are fallbacks. Each model chooses its own to suit the corpus, the devices and the
budget, and `RUN/config.toml` shows what a run chose. The [glossary](glossary.md) explains the
terms of speech recognition."""


def rows(kind, prefix=""):
    for name, field in kind.model_fields.items():
        value = None if field.is_required() else field.get_default(call_default_factory=True)
        if isinstance(value, BaseModel):
            yield from rows(type(value), f"{name}.")
        else:
            shown = "" if value is None else f"`{json.dumps(value)}`"
            meaning = " ".join(field.description.split())
            yield f"| `{prefix}{name}` | {shown} | {meaning} |"


def section(title, text, lines):
    print(
        f"\n## {title}\n\n{text}\n\n| key | fallback | meaning |\n| --- | --- | --- |",
        *lines,
        sep="\n",
    )


def main():
    print(HEAD)
    fixed = [row for row in rows(Settings) if row[3:].split("`")[0].split(".")[0] in RECIPE_TABLES]
    section("The recipe", "These are fixed once a run has begun.", fixed)
    text = "These may change from job to job. All but `execution` are remembered."
    section("The job", text, [row for row in rows(Settings) if row not in fixed])
    kinds, shared = {}, list(rows(EncoderOptions, "model."))
    for name in (*PRESETS, PRETRAINED):
        kinds.setdefault(built_in_architecture(name).options, []).append(name)
    for options, names in kinds.items():
        title = f"Options of {names[0].removesuffix('-5x3')} models"
        section(
            title,
            f"For `{'`, `'.join(names)}`.".replace(
                "`pretrained`", "a Hugging Face model of the wav2vec2 family"
            ),
            rows(options, "model."),
        )
    section(
        "Options of Parakeet and w2v-BERT",
        "See [fine-tuning](fine-tuning.md).",
        shared,
    )
    section("Options of Whisper", "See [Whisper](whisper.md).", rows(WhisperOptions, "model."))
    section("Profiles", "The keys of the file that `--on` names.", rows(Cluster))


if __name__ == "__main__":
    main()
