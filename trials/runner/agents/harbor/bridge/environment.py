"""Our sandbox, as the environment that Harbor's agents work in."""

from pathlib import Path
from typing import Any

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.models.task.config import EnvironmentConfig
from harbor.models.trial.paths import TrialPaths

from trials.runner.agents.harbor.bridge.channel import Channel


class SandboxEnvironment(BaseEnvironment):
    def __init__(self, channel: Channel, folder: Path, session: str) -> None:
        self._channel = channel
        paths = TrialPaths(folder)
        paths.mkdir()
        super().__init__(folder / "environment", session, session, paths, EnvironmentConfig(), auto_mounting=False)

    @staticmethod
    def type() -> str:
        return "evalsite"

    def _validate_definition(self) -> None:
        """The worker has built the image."""

    async def start(self, force_build: bool) -> None:
        """The worker starts the container."""

    async def stop(self, delete: bool) -> None:
        """The worker removes the container."""

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
        quiet: bool = False,
    ) -> Any:
        user = self._resolve_user(user)
        answer = await self._channel.ask(
            "exec",
            command=command,
            cwd=str(cwd or ""),
            env={name: str(value) for name, value in (self._merge_env(env) or {}).items()},
            timeout_sec=timeout_sec,
            user="" if user is None else str(user),
            quiet=quiet,
        )
        return ExecResult(**answer)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        await self._channel.ask("upload", source=str(Path(source_path).resolve()), target=str(target_path))

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self.upload_file(source_dir, target_dir)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        if not await self._channel.ask("download", source=str(source_path), target=str(Path(target_path).resolve())):
            raise FileNotFoundError(f"{source_path} is not a file in the container, or is too big to copy")

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        Path(target_dir).mkdir(parents=True, exist_ok=True)
        await self._channel.ask("download", source=str(source_dir), target=str(Path(target_dir).resolve()))
