"""`compare`: whether runs, models or tables of transcripts really differ."""

from pathlib import Path

from earsmith.comparing.comparison import CompareResult, compare_systems
from earsmith.comparing.page import PAGE_KIND, write_page
from earsmith.comparing.systems import find_system, score_systems, shared_references
from earsmith.errors import UserError
from earsmith.families.decoding_options import DecodingOptions
from earsmith.release.pages import check_page_place
from earsmith.remote.places import local_path, place_named


def compare(
    baseline: str | Path,
    *others: str | Path,
    data: str | Path | None = None,
    split: str | None = None,
    language: str | None = None,
    column: str | None = None,
    output: str | Path | None = None,
    device: str | None = None,
    network: str | None = None,
) -> CompareResult:
    """Test whether each of `others` differs from `baseline` by more than chance.

    For the first of `others`, the result has `difference` (its `headline` rate minus the
    baseline's), the paired 95% `interval` of that, `p_value`, `is_real` and `verdict`.
    `comparisons` has the same for each of them.

    Each system is a run, a model, or a table as for `score`. All are scored on a split of `data`,
    or of the runs' own store. `output` is an HTML page to write.
    """
    if not others:
        raise UserError("A comparison needs two systems. Name another run, model or table.")
    options, place = DecodingOptions(language=language), place_named(data) if data else None
    page = local_path(output, "The page") if output else None
    if page:
        check_page_place(page, PAGE_KIND)
    systems = [find_system(name, language, column, network) for name in (baseline, *others)]
    with shared_references(systems, place, split, options.language) as references:
        scored = score_systems(systems, references, options, device)
    result = compare_systems(scored, references)
    if page:
        write_page(page, result, scored)
        result["page"] = str(page)
    return result
