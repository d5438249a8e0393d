"""The common structure of a study: cached steps, then figures, results.json and one page."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from photonest.reports.output import check_output_paths, save_figure, to_json_value, write_json, write_page
from photonest.reports.page import Notice, Page, Plot, Section, Table
from photonest.studies.claims import Claim, build_claims_table
from photonest.studies.step_cache import Results, StepCache
from photonest.support.errors import PhotonestError
from photonest.support.progress import Progress, ignore_progress

JSON_NAME, PAGE_NAME, FIGURES = "results.json", "study.html", "figures"
FORMAT = "photonest study"
_QUICK_NOTICE = "This was a quick run. It shows that every step works, and is too small to settle any claim."


class Study:
    """A study's output directory. The constructor checks it, so create it before running any step."""

    def __init__(self, name: str, directory: Path, quick: bool, progress: Progress = ignore_progress) -> None:
        check_output_paths(directory / JSON_NAME, f"{FORMAT} {name}", directory / PAGE_NAME)
        if not (directory / JSON_NAME).exists() and not (directory / "steps").exists():
            for figure in sorted((directory / FIGURES).glob("*.png")):
                raise PhotonestError(f"{figure} may be overwritten; choose another directory")
        self.name, self.directory, self.quick = name, directory, quick
        self.steps = StepCache(directory, progress)

    def publish(
        self,
        title: str,
        introduction: str,
        claims: Mapping[str, Iterable[Claim]],
        plots: Mapping[str, Plot],
        results: Results,
        sections: Sequence[Section] = (),
    ) -> dict[str, Any]:
        """Write everything, and return the content of results.json.

        Args:
            claims: one table for each title.
            plots: each is shown on the page and saved as figures/KEY.png.
            sections: shown after the figures, such as the method and further tables.
        """
        cpu_s, groups = self.steps.cpu_s, {heading: list(group) for heading, group in claims.items()}
        header = {"format": f"{FORMAT} {self.name}", "format_version": 1, "quick": self.quick}
        claim_groups = {heading: [asdict(claim) for claim in group] for heading, group in groups.items()}
        content = to_json_value({**header, "claims": claim_groups, **results, "cpu_s": cpu_s})
        cost_rows = [(name, f"{s:,.1f}") for name, s in [*cpu_s.items(), ("All", sum(cpu_s.values()))]]
        all_sections = [
            *([Section("Size", [Notice(_QUICK_NOTICE)])] if self.quick else []),
            *(Section(heading, [build_claims_table(group)]) for heading, group in groups.items()),
            Section("Figures", list(plots.values())),
            *sections,
            Section("Cost", [Table(("Step", "CPU seconds"), cost_rows)]),
        ]
        for name, plot in plots.items():
            save_figure(plot.figure, self.directory / FIGURES / f"{name}.png")
        write_page(Page(title, introduction, all_sections), self.directory / PAGE_NAME)
        write_json(content, self.directory / JSON_NAME)
        return content
