"""What an import added, with its notes."""

from dataclasses import dataclass, field

from trials.core.figures import counted
from trials.formats.results.notes import Lines, Notes


@dataclass
class JobReport:
    id: int
    name: str
    format: str
    datasets: list[str]
    is_new: bool
    new_trials: int
    new_attempts: int  # These were added to trials that were here already.
    known: int
    passed: int
    failed: int
    errors: int
    suspects: int

    @property
    def change(self) -> str:
        if self.is_new:
            return "new"
        added = [(self.new_trials, "new trial"), (self.new_attempts, "new attempt")]
        return ", ".join(counted(*pair) for pair in added if pair[0]) or "unchanged"


@dataclass
class Report(Notes):
    jobs: list[JobReport] = field(default_factory=list)
    masked_keys: int = 0

    def add_job(self, job: JobReport) -> None:
        """A job that is read twice, from a copy or in two states, gets one line."""
        if earlier := next((earlier for earlier in self.jobs if earlier.id == job.id), None):
            self.jobs.remove(earlier)
            job.is_new, job.known = earlier.is_new, earlier.known
            job.new_trials += earlier.new_trials
            job.new_attempts += earlier.new_attempts
        self.jobs.append(job)

    @property
    def new_trials(self) -> int:
        return sum(job.new_trials for job in self.jobs)

    @property
    def new_attempts(self) -> int:
        return sum(job.new_attempts for job in self.jobs)

    @property
    def known(self) -> int:
        return sum(job.known for job in self.jobs)

    @property
    def sections(self) -> list[tuple[str, Lines]]:
        titled = [("Unreadable", self.not_read), ("Skipped", self.left_out), ("Guessed", self.guesses)]
        return [(title, lines) for title, lines in titled if lines.count]

    @property
    def summary(self) -> str:
        changed = sum(1 for job in self.jobs if job.new_trials or job.new_attempts)
        added = [counted(self.new_trials, "trial")] if self.new_trials else []
        if self.new_attempts:
            added.append(f"{counted(self.new_attempts, 'further attempt')} at earlier trials")
        sentences = [f"Imported {' and '.join(added)} in {counted(changed, 'job')}." if added else "Nothing is new."]
        if self.known:
            sentences.append(f"{counted(self.known, 'trial')} had been imported already.")
        if self.masked_keys:
            sentences.append(f"Masked {counted(self.masked_keys, 'key')} found in configs.")
        return " ".join(sentences)
