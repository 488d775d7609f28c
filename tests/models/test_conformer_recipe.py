import numpy as np
import pyarrow as pa

from earsmith.models.conformer_recipe import ARCHITECTURE
from earsmith.models.workload import Workload
from earsmith.settings.loading import flattened

SENTENCES = [f"word{at} and word{at + 1}" for at in range(400)]


def defaults(*, hours=5, clip_seconds=4, texts=SENTENCES, gpus=0, budget=None, **more):
    workload = Workload(
        name="conformer-tiny",
        samples=np.full(len(texts), 16_000 * clip_seconds),
        targets=pa.chunked_array([texts]),
        hours=hours,
        has_noise=False,
        gpus=gpus,
        cores=2,
        budget_seconds=budget,
        **more,
    )
    return flattened(ARCHITECTURE.defaults(workload))


def test_augmentation_grows_with_the_passes_however_the_length_is_given():
    for lengths in (
        [{"epochs": count} for count in (3, 25, 200)],
        [{"budget": seconds} for seconds in (30, 400, 4_000)],
        [{"max_steps": steps} for steps in (100, 4_000)] + [{}],
    ):
        masks, speeds = (
            [defaults(**length)[key] for length in lengths]
            for key in ("augment.time_mask", "augment.speed")
        )
        assert 0.006 == masks[0] < masks[1] < masks[2] == 0.06
        assert 0.08 < speeds[0] < speeds[1] < speeds[2] == 0.15


def test_a_student_gets_lighter_augmentation_until_its_run_is_very_long():
    def mask(epochs, **asked):
        return defaults(epochs=epochs, asked=asked)["augment.time_mask"]

    assert [mask(epochs) for epochs in (3, 100, 9_000)] == [0.006, 0.06, 0.06]
    assert [mask(epochs, teacher="runs/big") for epochs in (3, 100, 9_000)] == [0.006, 0.029, 0.06]


def test_the_vocabulary_grows_with_the_hours():
    sizes = [defaults(hours=hours)["text.subwords"] for hours in (0.5, 5, 49, 5_000)]
    assert sizes == [54, 54, 130, 256]


def test_long_clips_on_a_cpu_go_without_what_costs_as_their_square():
    def costly(**given):
        found = defaults(**given)
        return 6 - found["model.convolution_only"], found["model.intermediate_loss"]

    assert costly(clip_seconds=12) == (0, 0)
    assert costly(clip_seconds=4) == costly(clip_seconds=12, gpus=1) == (2, 0.3)
    assert costly(clip_seconds=12, asked={"heads": 2}) == (2, 0)


def test_bins_are_standardised_except_for_commands_or_if_the_level_is_to_vary():
    assert defaults()["model.by_bin"]
    assert not defaults(texts=["lights on", "lights off"] * 200)["model.by_bin"]
    assert not defaults(overrides={"augment": {"level_db": 3}})["model.by_bin"]
