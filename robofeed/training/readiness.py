"""Whether a profile's data is ready to train on: its datasets, statistics and feed."""

from robofeed.data.mixture import Mixture
from robofeed.data.spec import DatasetSpec
from robofeed.feed.buffer.manifest import MANIFEST as BUFFER_MANIFEST
from robofeed.feed.buffer.manifest import Manifest as BufferManifest
from robofeed.feed.buffer.provenance import count_outdated
from robofeed.feed.buffer.status import buffer_status
from robofeed.feed.prepared import estimate_feed
from robofeed.feed.prepared_size import beyond_memory
from robofeed.feed.source import open_source
from robofeed.hardware.findings import Finding
from robofeed.profile import Profile
from robofeed.stats.document import Document
from robofeed.stats.freshness import why_outdated
from robofeed.support.text import byte_size, counted


def check_dataset(profile: Profile, spec: DatasetSpec, n_workers: int | None = None) -> Finding:
    """Open every episode that is to be trained on."""
    found = open_source(spec.training(), profile.sample, n_workers=n_workers)
    check = f"dataset {spec.name}"
    if found.faults:
        bad = counted(len(found.faults), "episode")
        return Finding(
            check, "fail", f"{bad} did not open: {found.faults[0].message}", found.faults[0].fix
        )
    seen = f"{counted(len(found.lengths), 'episode')}, {counted(int(found.lengths.sum()), 'step')}"
    if found.too_short:
        short = f"{seen}; {found.too_short:,} more are shorter than `sample.min_steps`"
        return Finding(check, "warn", short, "Lower `sample.min_steps` to train on them too.")
    return Finding(check, "pass", seen)


def check_stats(profile: Profile, specs: list[DatasetSpec], *, prepared: bool) -> Finding:
    if profile.frozen:
        return Finding("statistics", "pass", "the run has its own")
    if reason := why_outdated(profile, specs, by_content=True):
        return _unprepared("statistics", reason, "robofeed stats", prepared)
    for name, statistics in Document.load(profile.stats_file).datasets.items():
        if statistics.about["sampled_from"] or statistics.about["skipped"]:
            seen = f"those of {name} are not of every episode"
            fix = "Run `robofeed stats` with this profile and no other flag."
            return Finding("statistics", "warn", seen, fix)
    return Finding("statistics", "pass", f"{profile.stats_file} is current")


def check_feed(profile: Profile, *, prepared: bool, mixture: Mixture | None = None) -> Finding:
    mixture = mixture or Mixture(profile)
    if profile.feed == "store":
        if not profile.frozen and (behind := mixture.stores.behind()):
            seen = f"episodes of {', '.join(behind)} are not converted"
            return _unprepared("store", seen, "robofeed convert", prepared)
        return Finding("store", "pass", "every episode is converted")
    if profile.feed == "prepared":
        return _check_prepared(profile, mixture, prepared)
    if profile.feed == "source":
        return Finding("feed", "pass", "the job reads the recordings themselves")
    folder = profile.buffer_folder
    if not (folder / BUFFER_MANIFEST).exists():
        return _unprepared("buffer", "there is none yet", "robofeed refill", prepared)
    manifest = BufferManifest.read(folder)
    if mismatch := manifest.mismatch(profile):
        if reason := manifest.why_replaceable(profile):
            return _unprepared("buffer", reason, "robofeed refill", prepared)
        return Finding("buffer", "fail", mismatch.message, mismatch.fix)
    if outdated := count_outdated(folder, [spec.training() for spec in mixture.datasets]):
        seen = f"it drew on {counted(outdated, 'file')} since changed or removed"
        return _unprepared("buffer", seen, "robofeed refill", prepared)
    status = buffer_status(folder)
    seen = f"{status.clean:,} of {status.slots:,} slots are clean"
    if status.consumers:
        seen += ", and another job is drawing from it"
        return Finding("buffer", "warn", seen, "Give each job its own `buffer.path`.")
    if status.clean < profile.buffer.min_fill * status.slots:
        return _unprepared("buffer", seen, "robofeed refill", prepared)
    return Finding("buffer", "pass", seen)


def _check_prepared(profile: Profile, mixture: Mixture, prepared: bool) -> Finding:
    estimate = estimate_feed(mixture)
    size = byte_size(estimate.size)
    if episodes := sum(work.episodes for work in estimate.work):
        seen = f"it lacks {counted(episodes, 'episode')}, and will take about {size} in all"
        if prepared and any(work.reused for work in estimate.work):  # They came meanwhile.
            return Finding("prepared", "warn", seen, "The job reads those from the recordings.")
        return _unprepared("prepared", seen, "robofeed prepare", prepared)
    if warning := beyond_memory(profile, estimate):
        return Finding("prepared", "warn", *warning)
    return Finding("prepared", "pass", f"every episode is prepared, in {size}")


def _unprepared(check: str, seen: str, command: str, prepared: bool) -> Finding:
    fix = f"Run `{command}` with this profile"
    if prepared:
        return Finding(check, "fail", seen, f"{fix}, and start the job again.")
    return Finding(check, "warn", seen, f"{fix}, or let `robofeed train` do it.")
