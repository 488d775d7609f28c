"""The examples in each command's help, without the word `earsmith`."""

EXAMPLES = {
    "demo": ("demo", "demo my-demo --budget 5m"),
    "train": (
        "train corpus -o runs/first --language de --model auto --budget 30m",
        "train stores/de -o runs/de --trial",
        "train stores/de labelled -o runs/both --set data.weights=[3,1]",
        "train stores/de -o runs/noisy --noise musan --rooms impulse-responses",
        "train stores/de -o runs/small --teacher runs/first --budget 2h",
        "train stores/de -o runs/de --epochs 20 --set batch.seconds=120",
        "train stores/de -o runs/big --on slurm --gpus-per-node 4 --time-limit 24h",
    ),
    "status": ("status runs/de", "status runs/de --json"),
    "logs": ("logs runs/de --follow",),
    "wait": ("wait runs/de",),
    "cancel": ("cancel runs/de",),
    "transcribe": (
        "transcribe runs/de talk.mp3",
        "transcribe runs/de talk.mp4 -o talk.srt",
        "transcribe openai/whisper-small recordings -o transcripts --format json",
        "transcribe runs/live - --stream --latency 0.32",
    ),
    "serve": (
        "serve runs/de",
        "serve exports/de --host 0.0.0.0 --wyoming-port 10300 --hotword Wohnzimmer",
    ),
    "evaluate": (
        "evaluate runs/de",
        "evaluate runs/de stores/other --split dev -o clips.tsv",
        "evaluate runs/de stores/de --lm de.arpa",
        "evaluate runs/live --latency 0.64",
    ),
    "score": ("score hypotheses.tsv stores/de", "score hypotheses.tsv stores/de --json"),
    "compare": (
        "compare runs/de runs/big",
        "compare runs/de hypotheses.tsv --data stores/de -o comparison.html",
    ),
    "verify": ("verify stores/de", "verify runs/de"),
    "lm": (
        "lm stores/de -o de.arpa",
        "lm news.txt -o news.arpa --language de --held-out stores/de",
    ),
    "suspects": ("suspects runs/de stores/de --top 5% -o suspects.tsv",),
    "export": ("export runs/de -o exports/de", "export runs/de -o exports/small --int8"),
    "report": ("report runs/de", "report runs/de -o de.html"),
    "publish": (
        "publish runs/de ./published --licence cc-by-4.0",
        "publish runs/de hf://my-name/asr-de --dry-run",
    ),
    "download": ("download librispeech-dev-clean corpora",),
    "prepare": (
        "prepare corpus -o stores/de --language de",
        "prepare cv-de.tar.gz -o stores/sample --limit 3%",
    ),
    "inspect": ("inspect stores/de",),
    "label": (
        "label openai/whisper-small recordings -o corpora/labelled --language de",
        "label runs/de recordings -o corpora/labelled --second-model openai/whisper-small",
        "label runs/de recordings -o corpora/labelled --on slurm --nodes 2 --gpus-per-node 4",
    ),
    "align": (
        "align facebook/wav2vec2-base-960h book.mp3 -o corpora/book",
        "align runs/de videos -o corpora/videos --language de",
        "align runs/de interviews -o corpora/interviews --tier 'tx@*' --min-confidence 0.5",
    ),
    "doctor": ("doctor", "doctor --benchmark -o benchmark.json"),
}
