"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Json = Annotated[bool, Option("--json", help="Print JSON.")]
Language = Annotated[
    str | None,
    Option(metavar="CODE", help="For case and numbers, such as de. Default: the corpus's."),
]
SpokenLanguage = Annotated[
    str | None,
    Option(metavar="CODE", help="For Whisper. Default: the store's, the model's own, or detected."),
]
Limit = Annotated[
    str | None, Option(metavar="3%|10h|1000", help="Take a seeded subset of the corpus.")
]
Exclude = Annotated[Path | None, Option(metavar="FILE", help="Leave out the clips that it lists.")]
Storage = Annotated[
    str | None, Option(metavar="compact|flac|wav", help="Of the audio. Larger ones decode faster.")
]
AllValidated = Annotated[
    bool, Option("--all-validated", help="Common Voice: train on all of validated.tsv.")
]
Include = Annotated[
    list[str] | None,
    Option(metavar="PART", help="Train on an unused table or split too. May be repeated."),
]
Config = Annotated[Path | None, Option(metavar="FILE", help="A TOML file of settings.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting. May be repeated.")
]
Device = Annotated[
    str | None, Option(metavar="auto|cpu|cuda", help="Default: a GPU if there is one.")
]
TimeLimit = Annotated[
    str | None, Option(metavar="TIME", help="How long one job may run. It pauses before then.")
]
On = Annotated[
    str | None, Option(metavar="slurm|pbs|kubeflow|PROFILE", help="Submit it to a cluster.")
]
Nodes = Annotated[int | None, Option(metavar="N", help="With --on. Default: 1.")]
GpusPerNode = Annotated[int | None, Option(metavar="N", help="Default: 0.")]
CpusPerNode = Annotated[int | None, Option(metavar="N", help="Default: 6 per GPU, or 4.")]
Memory = Annotated[str | None, Option(metavar="64G", help="On each node.")]
Image = Annotated[
    str | None, Option(metavar="NAME", help="An Apptainer image; on Kubeflow, a container image.")
]
Volume = Annotated[
    str | None, Option(metavar="CLAIM", help="Kubeflow: the volume for corpus and run.")
]
DryRun = Annotated[
    bool, Option("--dry-run", help="Print the script or manifest, and submit nothing.")
]
Model = Annotated[str, Argument(help="A run, a saved or exported model, or a Hugging Face model.")]
Data = Annotated[str, Argument(help="A store or a raw corpus: a path or a URL.")]
ScoredSplit = Annotated[str | None, Option(metavar="train|dev|test|all", help="Default: test.")]
ClipTable = Annotated[
    Path | None, Option("--output", "-o", metavar="FILE.tsv", help="Each clip's result.")
]
Network = Annotated[
    str | None,
    Option("--model", metavar="MODULE:CLASS", help="Your own network, if MODEL uses one."),
]
Lm = Annotated[
    str | None, Option(metavar="FILE", help="An ARPA language model; none, to ignore an export's.")
]
LmWeight = Annotated[float | None, Option(metavar="N", help="Default: tuned on the run's dev.")]
WordBonus = Annotated[float | None, Option(metavar="N", help="Default: tuned on the run's dev.")]
Hotwords = Annotated[
    list[str] | None, Option("--hotword", metavar="WORD", help="Favour it. May be repeated.")
]
HotwordBonus = Annotated[float | None, Option(metavar="N", help="Default: 8. Not for Whisper.")]
Latency = Annotated[
    float | None,
    Option(metavar="SECONDS", help="The longest that a streaming model waits. Default: 0.64."),
]
BeamWidth = Annotated[
    int | None, Option(metavar="N", help="Default: 32 with --lm or --hotword, and else 1.")
]
